"""Merging a release's shards into the files that another program wants. Each format is one module."""
