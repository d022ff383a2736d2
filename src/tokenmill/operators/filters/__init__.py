"""Operators that keep or drop a record by one simple figure."""
