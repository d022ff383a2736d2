output: data/language_model
sources:
  - {path: book.txt, format: paragraphs}
tokenizer: {kind: bpe, vocab_size: 512}
layout: {kind: stream, length: 64}
