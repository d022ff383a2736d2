output: data/classifier
sources:
  - path: intents.csv
splits: {dev: 0.1}
tokenizer: {pretrained: distilbert/distilbert-base-uncased}
fields:
  text: {special_tokens: true, max_length: 128}
  label: {kind: label, column: category}
layout: {kind: records}
