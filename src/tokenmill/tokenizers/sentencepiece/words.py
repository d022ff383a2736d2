"""Where a SentencePiece model's pieces stop. The kernels write a space where the models have U+2581."""

SPACE = "\u2581"
WORDS = (" *[^ ]+| +",)
"""Each word with the spaces before it. No piece spans two, unless it `joins_words`."""


def joins_words(piece: str) -> bool:
    return " " in piece.lstrip(" ")
