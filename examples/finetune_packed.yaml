output: data/finetune_packed
sources:
  - path: instructions.jsonl
tokenizer: {pretrained: distilbert/distilgpt2}
fields:
  prompt: {suffix: "\n", end_token: false, loss: false}
  completion: {kind: text}
layout: {kind: pack, length: 256}
