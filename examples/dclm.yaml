# DCLM-Baseline (Li et al. 2024), from Common Crawl's WARC files to shards. It needs the extra `web`, a list of domains,
# fastText's lid.176, and DCLM's own classifier. docs/curation.md says where it differs from the original.
output: data/dclm
sources: crawl/*/*.warc.gz
process:
  - {kind: block, domains: lists/blocked.txt}
  - {kind: language, model: models/lid.176.bin, in: [en], min: 0.65}
  - gopher_repetition
  - gopher_quality
  - near_dedup
  - span_dedup
  - {kind: fasttext, name: quality, model: models/quality.bin, label: hq, min: 0.018112}
carry: [url, quality]
documents: jsonl
tokenizer: {pretrained: EleutherAI/gpt-neox-20b}
layout: {kind: stream, length: 2048}
