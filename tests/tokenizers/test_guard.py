"""A fast engine that fails a check gives way to the reference."""

import numpy as np
import pytest

from tests.tokenizers import plain
from tokenmill.core.errors import RecordError
from tokenmill.core.ragged import Ragged, Texts
from tokenmill.tokenizers import guard
from tokenmill.tokenizers.guard import Engine, Guarded, Unsupported

DOCUMENTS = plain.prose(100)
BYTES = [list(document.encode()) for document in DOCUMENTS]


def as_bytes(texts):
    return Ragged(texts.values.astype(np.uint32), texts.offsets)


def guarded(start, reference=as_bytes):
    return Guarded(start, Engine("reference", reference), np.dtype(np.uint16))


@pytest.mark.parametrize("fault", ["at the start", "on the probes", "later"])
def test_a_faulty_engine_gives_way_to_the_reference(fault):
    def encode(texts):
        return Ragged(texts.values + (fault == "on the probes" or len(texts) == len(DOCUMENTS)), texts.offsets)

    def start():
        if fault == "at the start":
            raise Unsupported("it is odd")
        return Engine("fast", encode)

    tokenizer = guarded(start)
    assert tokenizer(Texts.of(DOCUMENTS)).tolist() == BYTES
    assert tokenizer.engine.name == "reference"
    assert tokenizer.slow_because == ("it is odd" if "start" in fault else "the engine fast gave other ids in a check")


def test_doubtful_texts_go_to_the_reference_and_keep_their_places_over_slices(monkeypatch):
    def screen(texts):
        return texts, np.array(["T" in text for text in texts.strings()])

    def wrong_about_t(texts):
        return Ragged(np.where(texts.values == ord("T"), 0, texts.values), texts.offsets)

    monkeypatch.setattr(guard, "_FAST_SLICE", 3000)
    tokenizer = guarded(lambda: Engine("fast", wrong_about_t, screen))
    ids = tokenizer(Texts.of(DOCUMENTS))
    assert (ids.tolist(), ids.values.dtype) == (BYTES, np.uint16)
    assert (tokenizer.engine.name, tokenizer.slow_because) == ("fast", None)


def test_a_text_that_the_reference_refuses_is_named_by_its_row(monkeypatch):
    def screen(texts):
        return texts, np.array([text.startswith("odd") for text in texts.strings()])

    def refusing(texts):
        if "odd one" in (strings := list(texts.strings())):
            raise RecordError(strings.index("odd one"), "refused")
        return as_bytes(texts)

    monkeypatch.setattr(guard, "_FAST_SLICE", 3000)
    with pytest.raises(RecordError) as caught:
        guarded(lambda: Engine("fast", as_bytes, screen), refusing)(Texts.of([*DOCUMENTS, "odd", "even", "odd one"]))
    assert caught.value.row == 102
