# A longer context for the same model. Build smollm.yaml first: this one takes its token ids and its validation sets.
extends: smollm.yaml
output: data/smollm_long
layout: {length: 2048}
mix:
  - {name: long, tokens: 5M, weights: {web: 0.4, code: 0.3, books: 0.3}}
