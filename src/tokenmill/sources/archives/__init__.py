"""Tar and zip archives, read member by member in their own order. Nothing is unpacked to disk."""
