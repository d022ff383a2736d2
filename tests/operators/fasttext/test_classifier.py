"""Our kernels beside the fastText library."""

import gzip
import json
import tracemalloc
from dataclasses import dataclass

import fasttext
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.operators.fasttext.trained import WORDS, examples, lid, train
from tokenmill import InputError
from tokenmill.core.ragged import Texts
from tokenmill.operators.fasttext.classifier import Classifier
from tokenmill.operators.fasttext.file import read_model

pytestmark = pytest.mark.slow

MODELS = {
    "bigrams": (2, None, {"wordNgrams": 2, "dim": 100}),
    "subwords": (5, None, {"minn": 1, "maxn": 4, "wordNgrams": 3, "dim": 10}),
    "words": (3, None, {"dim": 4}),
    "hierarchical": (9, None, {"loss": "hs", "minn": 2, "maxn": 3, "dim": 8}),
    "one-versus-all": (3, None, {"loss": "ova", "wordNgrams": 2, "dim": 16}),
    "negative sampling": (4, None, {"loss": "ns", "dim": 6}),
    "pruned": (3, {"cutoff": 500, "qnorm": True, "dsub": 3}, {"wordNgrams": 2, "minn": 2, "maxn": 3, "dim": 10}),
    "quantised output": (300, {"qout": True, "qnorm": True}, {"wordNgrams": 2, "dim": 8}),
}
PIECES = [*WORDS, *" \n\t\r\v\f\0\1\x1f!\xa0<>é", " ", " ", "</s>", "__label__l1", "__label__x", "w7"]


@dataclass(repr=False)
class Trained:
    content: bytes
    ours: Classifier
    theirs: object


def opened(data):
    return Classifier(read_model(np.frombuffer(data, np.uint8)))


def check(ours, theirs, texts):
    found = np.concatenate(list(ours.probabilities(Texts.of(texts))))
    for text, row in zip(texts, found, strict=True):
        labels, probabilities = theirs.predict(text.replace("\n", " "), k=-1)
        expected = np.zeros(len(row))  # it leaves out the unlikeliest labels of a tree
        expected[[ours.labels.index(label.removeprefix("__label__")) for label in labels]] = probabilities
        np.testing.assert_allclose(row, expected, atol=2e-5, rtol=0, err_msg=text[:100])


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    labels, quantising, settings = MODELS[request.param]
    path = train(tmp_path_factory.mktemp("fasttext") / "model.bin", examples(labels), quantising, **settings)
    return Trained(path.read_bytes(), opened(path.read_bytes()), fasttext.load_model(str(path)))


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), min_size=1, max_size=4))
def test_any_text_gets_the_librarys_probabilities(model, texts):
    check(model.ours, model.theirs, texts)


def test_long_words_and_texts_of_every_length(model):
    words = [WORDS[number % len(WORDS)] * (1 + number % 23) for number in range(200)]
    check(model.ours, model.theirs, [" ".join(words[:count]) for count in range(len(words))])


def test_the_language_identifier_on_real_text(public):
    texts = []
    for name in ("sentences-75", "c4-en"):
        with gzip.open(public / f"data/web/{name}.jsonl.gz") as lines:
            texts += [json.loads(line)["text"] for line in lines][::5]
    check(opened(lid().read_bytes()), fasttext.load_model(str(lid())), texts)


def test_a_score_does_not_depend_on_the_texts_beside_it(model):
    texts = [f"{text} x{number}" for number, (_, text) in enumerate(examples(3, 50))]
    (together,) = model.ours.probabilities(Texts.of(texts))
    alone = [next(model.ours.probabilities(Texts.of([text])))[0] for text in texts]
    np.testing.assert_array_equal(together, alone)


@given(st.data())
def test_a_damaged_model_is_refused_or_runs_in_the_memory_that_its_size_warrants(model, data):
    content = bytearray(model.content)
    tables = read_model(np.frombuffer(model.content, np.uint8)).starts[-1]
    places = st.integers(0, 100) | st.integers(tables - 30, tables + 40) | st.integers(0, len(content) - 4)
    for at in data.draw(st.lists(places, min_size=1, max_size=2)):
        content[at : at + 4] = data.draw(st.sampled_from([b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4), b"\1\0\0\0"]))
    next(model.ours.probabilities(Texts.of(["so that the kernels are loaded"])))
    tracemalloc.start()
    try:
        (found,) = (damaged := opened(bytes(content))).probabilities(Texts.of([" ".join(WORDS)]))
        assert found.shape == (1, len(damaged.labels))
    except InputError as error:
        assert "fastText" in str(error)  # noqa: PT017 - damage to a weight is no error
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 70 * len(content) + (1 << 20)


def test_a_model_that_is_cut_anywhere_is_refused(model):
    for size in np.geomspace(1, len(model.content) - 1, 60).astype(int):
        with pytest.raises(InputError, match=r"cut short|no fastText model"):
            opened(model.content[:size])
