"""A `tokenizer.json` and the settings that transformers reads beside it."""
