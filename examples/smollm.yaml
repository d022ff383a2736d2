# A mix in the manner of SmolLM, at a size for one GPU: mostly web text, and then an annealing phase with more of the rest.
output: data/smollm
sources:
  - {name: web, path: web/*.jsonl}
  - name: code
    path: code/**/*.py
    format: file
    fields:
      text: {fim: {rate: 0.5, tokens: ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]}}
  - {name: books, path: books/*.txt, format: paragraphs}
splits:
  val: {tokens: 200k, per: source}
process: [dedup]
tokenizer: {kind: bpe, vocab_size: 8192, special_tokens: ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]}
layout: {kind: stream, length: 512}
mix:
  - {name: main, tokens: 90M, weights: {web: 0.85, code: 0.12, books: 0.03}}
  - {name: anneal, tokens: 10M, weights: {web: 0.6, code: 0.25, books: 0.15}}
checks: {max_repeats: 4}
