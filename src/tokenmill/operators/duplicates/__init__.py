"""Operators that find text which occurs elsewhere: in other records, or in a benchmark."""
