"""Compiled loops that give the ids of the sentencepiece library."""
