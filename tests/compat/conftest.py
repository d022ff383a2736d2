import io

import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from tests.compat.ernie import WORDS, write_vocabularies
from tests.tokenizers.plain import prose
from tokenmill.compat import staging


@pytest.fixture(scope="session")
def model():
    """A SentencePiece model with no end token, in which text can spell `</s>`."""
    saved = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(prose(200)),
        model_writer=saved,
        vocab_size=300,
        eos_id=-1,
        user_defined_symbols=["</s>", "丨", "▁7,", "8,"],
        minloglevel=2,
    )
    return SentencePieceProcessor(model_proto=saved.getvalue())


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(staging, "_SMALL_PART", 4000)


@pytest.fixture
def words(tmp_path, monkeypatch):
    """Work in a folder that has `words.txt` and `tags.txt`."""
    monkeypatch.chdir(tmp_path)
    write_vocabularies({"words.txt": WORDS, "tags.txt": ["B", "I", "O"]})
