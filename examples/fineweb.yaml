# FineWeb's pipeline (Penedo et al. 2024), from Common Crawl's WARC files to shards.
# It needs the extras `web` and `language`. docs/curation.md says where it differs from the original.
output: data/fineweb
sources: crawl/*.warc.gz
carry: [url, date]
process:
  # FineWeb has a list of millions of domains here. A `filter` of your own can read such a list.
  - {kind: where, name: blocked_url, column: url, matches: '(?i)^(?!.*(porn|xxx|casino))'}
  - {kind: language, in: [en], min: 0.65}
  - gopher_repetition
  - gopher_quality
  - {kind: c4, filter_no_terminal_punct: false}
  - fineweb
  - {kind: near_dedup, threshold: 0.75}
  - pii
documents: jsonl
tokenizer: {pretrained: openai-community/gpt2}
layout: {kind: stream, length: 2048}
