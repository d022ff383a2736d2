"""How the store keeps text: compressed, or as an edit of the text before."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenmill.core.errors import MissingError
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.edits import apply_edit, find_edit
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import IN_KEY, TextColumn

LINES = [f"Line {number} says {number * 7919:x} and ça {number**3}.\n" for number in range(40)]
records = st.lists(st.sampled_from([*LINES, "", "a", "aaaaaaaaaaaaaaaa", "é"]), max_size=12)


@pytest.fixture
def store(tmp_path):
    return Store(Folder.at(str(tmp_path / "store")), Folder.at(str(tmp_path / "out")))


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(records, records, st.randoms(use_true_random=False)), max_size=6))
def test_an_edit_gives_back_the_new_text(changes):
    old, new = [], []
    for lines, others, random in changes:
        old.append("".join(lines))
        kept = [line for line in lines if random.random() < 0.9]
        kept.insert(random.randint(0, len(kept)), "".join(others[:1]))
        new.append("".join(kept))
    old, new = Texts.of(old), Texts.of(new)
    if edit := find_edit(old, new):
        assert apply_edit(old.values, edit).tobytes() == new.values.tobytes()


def pages(count=300):
    random = np.random.default_rng(0)
    return [[random.bytes(30).hex() + "\n" for _ in range(20)] for _ in range(count)]


def test_edits_of_every_record_take_a_small_share_of_the_room(store):
    versions = [pages()]
    versions.append([[*lines[:3], *lines[4:11], *lines[13:]] for lines in versions[-1]])
    versions.append([[*lines[:5], f"{lines[5][:20]}<email>{lines[5][40:]}", *lines[6:]] for lines in versions[-1]])
    versions.append([lines if number % 3 else [] for number, lines in enumerate(versions[-1])])
    first, *later = [Texts.of(map("".join, version)) for version in versions]
    column = TextColumn.put(first, store)
    assert column.files[0].size < 0.6 * column.size
    for texts in later:
        column = column.edited(column.put_edit(texts, store))
        assert column.files[-1].size < 0.01 * column.size
        assert column.read(store).rows() == texts.rows()
        assert column.read_lengths(store).tolist() == texts.lengths.tolist()
    assert len(column.files) == 4


def test_a_text_that_is_all_new_does_not_depend_on_the_old(store):
    texts = ["".join(lines) for lines in pages(20)]
    old = TextColumn.put(Texts.of(texts), store)
    new = old.edited(old.put_edit(Texts.of(text[::-1] for text in texts), store))
    store.folder.delete(old.files[0].path)
    assert new.read(store).strings() == [text[::-1] for text in texts]


def test_how_a_text_is_kept_is_in_no_key(store):
    before, texts = Texts.of(["".join(LINES)]), Texts.of(["".join(LINES[1:])])
    old = TextColumn.put(before, store)
    ways = [TextColumn.put(texts, store), old.edited(old.put_edit(texts, store)), TextColumn.describe(texts, store)]
    assert [len(way.files) for way in ways] == [1, 2, 0]
    assert len({way.model_dump_json(context=IN_KEY) for way in ways}) == 1
    assert old.model_dump_json(context=IN_KEY) != ways[0].model_dump_json(context=IN_KEY)
    with pytest.raises(MissingError):
        ways[2].read(store)
