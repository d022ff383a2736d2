"""Tokenizers that others made: finding their files, and encoding with exactly their ids."""
