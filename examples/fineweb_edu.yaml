# FineWeb-Edu (Penedo et al. 2024), from Common Crawl's WARC files to shards. It needs the extras `trafilatura` and
# `models`, a list of domains, and fastText's lid.176. docs/curation.md says where it differs from the original.
output: data/fineweb-edu
sources:
  - path: crawl/*/*.warc.gz
    extractor: trafilatura
    set: {crawl: "{{ file.split('/')[1] }}"}
process:
  - {kind: block, domains: lists/blocked.txt}
  - {kind: language, model: models/lid.176.bin, in: [en], min: 0.65}
  - gopher_repetition
  - gopher_quality
  - {kind: c4, filter_no_terminal_punct: false}
  - fineweb
  - {kind: near_dedup, threshold: 0.75, by: crawl}
  - pii
  # The original rounds this score, and keeps 3 or more.
  - {kind: classifier, name: edu, model: HuggingFaceFW/fineweb-edu-classifier, label: 0, min: 2.5}
carry: [url, crawl, edu]
documents: jsonl
tokenizer: {pretrained: openai-community/gpt2}
layout: {kind: stream, length: 2048}
