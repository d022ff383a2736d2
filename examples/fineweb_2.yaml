# FineWeb-2 (Penedo et al. 2025), from Common Crawl's WARC files to shards. It needs the extras `trafilatura` and `language`,
# a list of domains, GlotLID, and FineWeb-2's folder of settings. docs/curation.md says where it differs from the original.
output: data/fineweb-2
sources: {path: crawl/*/*.warc.gz, extractor: trafilatura}
process:
  - {kind: block, domains: lists/blocked.txt}
  - {kind: language, model: models/glotlid.bin, min: 0.5}
  - {kind: where, name: english, column: language, not_in: [eng_Latn]}
  - {kind: near_dedup, threshold: 0.75, by: language}
  - {kind: gopher_repetition, languages: fineweb-2/configs}
  - {kind: fineweb, languages: fineweb-2/configs}
  - {kind: gopher_quality, languages: fineweb-2/configs}
  - pii
carry: [url, language, near_dedup.copies]
documents: jsonl
tokenizer: {kind: bpe}
layout: {kind: stream, length: 2048}
