"""Byte BPE of our own: its training, its encoding, and the rules that cut text into pretokens."""
