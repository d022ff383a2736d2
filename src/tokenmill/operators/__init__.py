"""Operators: what a recipe's `clean`, `process` and `annotate` do to records. `kinds` lists them, one module each."""
