"""Tokenizers that work without a recipe. The ones of a dataset are listed in `kinds`."""

from tokenmill.tokenizers.public import ByteBPE, CharacterTokenizer, tokenizer_from_dict

__all__ = ["ByteBPE", "CharacterTokenizer", "tokenizer_from_dict"]
