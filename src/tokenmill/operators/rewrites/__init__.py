"""Operators that change text, and drop nothing."""
