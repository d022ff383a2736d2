"""The kernels of the rule sets give exactly what their plain twins give."""

import re
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operators.quality import plain_rules as plain
from tokenmill.core.ragged import Texts
from tokenmill.operators.columns import TEXT
from tokenmill.operators.quality import characters
from tokenmill.operators.quality.c4 import C4
from tokenmill.operators.quality.fineweb import Fineweb
from tokenmill.operators.quality.gopher_quality import GopherQuality
from tokenmill.operators.quality.gopher_repetition import GopherRepetition

pytestmark = pytest.mark.slow

_SIGNS = [
    *"ab1_.,'’-# \n\r\t\x0b\x1c\x85\xa0\u2028\0é水。１•…!😀",
    "...",
    "\n\n",
    "the",
    " to ",
    "with",
    "a line of some length.",
]
_LINES = [*"[]{}1٣ \n\r\u2029.?!\"'”’水", "[edit]", "[citation needed]", "[12]", "word ", "Two words. ", "..."]
_PHRASES = ["Lorem Ipsum", "JavaScript", "javascrip", "Terms of Use", "use cookies", "privacy\0policy"]


def texts_of(pieces, most=40):
    return st.lists(st.lists(st.sampled_from(pieces), max_size=most).map("".join), max_size=5)


_ECHOES = st.lists(st.lists(st.sampled_from(["a", "b", "ab", "ba", "bababab", "-", "é"]), min_size=30).map(" ".join))


def by_record(values):
    return [dict(zip(values, row, strict=True)) for row in zip(*(v.tolist() for v in values.values()), strict=True)]


@settings(max_examples=200)
@given(texts_of(_SIGNS) | texts_of(["a", "\n", " ", "b c\n"]) | _ECHOES | st.lists(st.text()))
def test_the_measurements(texts):
    check_measurements(texts)


def check_measurements(texts):
    twins = [(GopherRepetition(), plain.repetition), (GopherQuality(), plain.quality), (Fineweb(), plain.fineweb)]
    for rules, twin in twins:
        assert by_record(rules.measure(Texts.of(texts))) == list(map(twin, texts))


@pytest.mark.parametrize("text", ["it's 3.5, no... …\n", "x" * 70 + "é", "a" * 15 + "😀....", "\n"])
def test_a_text_at_every_place_in_a_block_of_bytes(text):
    texts = [f"{'w' * before}{text}{' and so' * after}" for before in range(132) for after in (0, 12)]
    check_measurements(texts)


_SWITCHES = [key for key in C4.model_fields if key.startswith(("filter_", "remove_"))]
_COUNTS = {"max_word_length": st.sampled_from([None, 4]), "min_words_per_line": st.sampled_from([None, 1, 3])}


@settings(max_examples=300)
@given(texts_of(_LINES + _PHRASES), st.builds(C4, **dict.fromkeys(_SWITCHES, st.booleans()), **_COUNTS))
def test_the_lines_that_c4_keeps(texts, rules):
    columns = rules.compute(SimpleNamespace(fields=[Texts.of(texts)]))
    (kept,) = columns[TEXT]
    values = {name: columns[f".{name}"] for name in ("lorem_ipsum", "curly_bracket", "sentences")}
    found = [
        ([name for name in ("lorem_ipsum", "curly_bracket") if row[name]], row["sentences"], text)
        for row, text in zip(by_record(values), kept.strings(), strict=True)
    ]
    assert found == [plain.c4(text, rules) for text in texts]


def test_the_table_has_pythons_own_classes():
    table, every = characters.character_table(), "".join(map(chr, range(sys.maxunicode + 1)))
    for pattern, has in {
        r"\w": table & characters.KIND == characters.WORD,
        r"\s": table & characters.KIND == characters.SPACE,
        r"\d": table & characters.DIGIT,
    }.items():
        assert [found.start() for found in re.finditer(pattern, every)] == has.nonzero()[0].tolist()
    assert [ord(line[-1]) for line in every.splitlines(True)[:-1]] == (table & characters.LINE_BREAK).nonzero()[
        0
    ].tolist()
