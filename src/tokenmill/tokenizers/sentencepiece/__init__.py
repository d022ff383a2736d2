"""SentencePiece models, given or trained."""
