output: data/preferences
sources: preferences.jsonl
tokenizer: {pretrained: HuggingFaceTB/SmolLM2-135M-Instruct}
fields:
  chosen: {kind: chat, columns: [prompt, chosen], loss: last, max_length: 512}
  rejected: {kind: chat, columns: [prompt, rejected], loss: last, max_length: 512}
layout: {kind: buckets, count: 4}
