output: data/conversations
sources: chats.jsonl
tokenizer: {pretrained: HuggingFaceTB/SmolLM2-135M-Instruct}
fields:
  messages: {kind: chat, max_length: 512}
layout: {kind: pack, length: 512}
