"""The engine: cached steps, and the runner that applies them to a corpus's parts.

It knows nothing of text, tokenizers or Prefect. Read `step`, `part` and `runner` first.
"""
