output: data/chatbot
sources:
  - {path: pairs.tsv, header: false}
tokenizer: {kind: char}
fields:
  question: {column: 0, max_length: 50}
  answer: {column: 1, max_length: 50, end_token: true}
layout: {kind: buckets, count: 5, by: answer}
