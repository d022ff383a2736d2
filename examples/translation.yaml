output: data/translation
sources: wmt.parquet
tokenizer: {pretrained: google-t5/t5-small}
fields:
  source: {column: translation.en, prefix: "translate English to German: ", end_token: true, max_length: 128}
  target: {column: translation.de, end_token: true, max_length: 128}
layout: {kind: buckets, count: 4}
