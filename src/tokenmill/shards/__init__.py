"""The stored format of a dataset: its layouts, file formats, manifest, index and ledger."""
