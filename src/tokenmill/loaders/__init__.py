"""Loaders: which rows make each step is arithmetic on (seed, epoch, position), so any step can be resumed."""
