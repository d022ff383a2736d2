import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.compat.ernie import field, number, train_reader, values, write_files, write_vocabularies
from tests.support.golden import cases, golden
from tokenmill import InputError
from tokenmill.compat.ernie import BaseDataSetReader, BaseFieldReader, DataSet, FullTokenizer, RegisterSet

pytestmark = pytest.mark.usefixtures("words")

PAIR = "ErnieClassificationFieldReader"
TEN = {"a": "".join(f"{row}\n" for row in range(10))}


def batches_of(reader):
    return [list(map(values, batch)) for batch in reader.data_generator()()]


def labels_of(reader):
    return [label for batch in batches_of(reader) for (label,) in batch[-1]]


@cases("dataset_reader")
def test_golden_data_sets(case):
    write_vocabularies(golden("dataset_reader")["vocabs"])
    write_files("train", case["input"]["files"])
    reader = DataSet({"train_reader": case["params"]}).build().train_reader
    if "error" in case["expected"]:
        with pytest.raises(InputError, match=r"^train"):
            batches_of(reader)
    else:
        assert {"batches": batches_of(reader), "num_examples": reader.get_num_examples()} == case["expected"]


def real_config(public, name):
    """A published config, with the files that it names made in the working folder."""
    config = json.loads((public / "data" / "config" / f"ernie_1.0_skep_large_ch.{name}.json").read_bytes())
    vocabulary = (public / "data" / "vocab" / "ernie_1.0_large_ch.vocab.txt").read_text("utf-8")
    for reader in config["dataset_reader"].values():
        cells = []
        for keys in reader["fields"]:
            is_tags = "Seqlabel" in keys["reader"]["type"]
            cells.append("B I" if is_tags else "你 好" if keys["data_type"] == "string" else "1")
            if path := keys["vocab_path"]:
                write_files(Path(path).parent, {Path(path).name: "B\t0\nI\t1\nO\t2\n" if is_tags else vocabulary})
        header = [keys["name"] for keys in reader["fields"]] * ("OneSent" in reader["type"])
        lines = ["\t".join(row) + "\n" for row in [header, *[cells] * 20] if row]
        write_files(reader["config"]["data_path"], {"part.0": "".join(lines)})
    return config["dataset_reader"]


@pytest.mark.parametrize("name", ["COTE_BD.oe", "COTE_BD.infer", "Chnsenticorp.cls"])
def test_published_configs_load_unchanged(public, name):
    config = real_config(public, name)
    data = DataSet(config).build()
    for key in ("train_reader", "dev_reader", "test_reader", "predict_reader"):
        if (reader := getattr(data, key)) is None:
            assert key not in config
            continue
        view = reader.convert_fields_to_dict(next(reader.data_generator()()))
        ids = view["text_a"]["id"]["src_ids"]
        assert ids.shape == (reader.config.batch_size, 4, 1)
        assert reader.fields[-1].field_reader.tokenizer.convert_ids_to_tokens(ids[0, :, 0]) == [
            "[CLS]",
            *"你好",
            "[SEP]",
        ]
        assert values(view["label"]["id"]["src_ids"])[0] == ([2, 0, 1, 2] if "COTE" in name else [1])
        assert reader.get_num_examples() == 20


def test_a_published_config_with_another_reader_gets_the_registered_names(public):
    with pytest.raises(InputError, match=r"'TwoSentClassifyReaderCh'.*BasicDataSetReader.*OneSentClassifyReaderEn"):
        DataSet(real_config(public, "SE-ABSA16_PHNS.cls")).build()


def test_real_tags_that_do_not_line_up_are_counted(public):
    folder = public / "data"
    text = field("ErnieTextFieldReader", "FullTokenizer", vocab_path=folder / "vocab" / "ernie_en_vocab.txt")
    tags = field("ErnieSeqlabelLabelFieldReader", name="tags", vocab_path=folder / "seqlabel" / "snips_slot_label.txt")
    tags["tokenizer"]["unk_token"] = "O"
    reader = train_reader([text, tags], {"a": (folder / "seqlabel" / "snips_dev.derived.tsv").read_text("utf-8")})
    batches_of(reader)
    assert len(reader.problems["misaligned"]) == 354


@given(st.lists(st.integers(0, 7), min_size=1, max_size=3), st.integers(1, 4), st.booleans())
def test_each_epoch_gives_every_row_once_with_exact_progress(tmp_path_factory, sizes, batch_size, shuffle):
    folder = tmp_path_factory.mktemp("data")
    files = [[10 * file + row for row in range(size)] for file, size in enumerate(sizes)]
    write_files(folder, {f"{file}": "".join(f"{row}\n" for row in rows) for file, rows in enumerate(files)})
    reader = train_reader([number()], {}, data_path=folder, batch_size=batch_size, shuffle=shuffle, epoch=2)
    batches = reader.data_generator()()
    for epoch in range(2):
        done = 0
        for rows in files:
            met = []
            while len(met) < len(rows):
                batch = next(batches)[0].ravel().tolist()
                assert len(batch) == min(batch_size, len(rows) - len(met))
                met, done = met + batch, done + len(batch)
                assert reader.get_train_progress() == (done, epoch)
            assert (sorted(met) if shuffle else met) == rows
    assert next(batches, None) is None


def test_shuffles_are_reproducible_and_differ_by_epoch_and_seed():
    first, again, other = (labels_of(train_reader([number()], TEN, shuffle=True, epoch=2, seed=s)) for s in (0, 0, 1))
    assert first == again
    assert len({tuple(first[:10]), tuple(first[10:]), tuple(other[:10]), tuple(range(10))}) == 4


@pytest.mark.parametrize("kind", ["OneSentClassifyReaderCh", "OneSentClassifyReaderEn"])
def test_the_header_readers_shuffle_as_the_original_does(kind):
    expected = []
    for epoch in range(2):
        generator = np.random.RandomState(epoch)
        for _ in "ab":
            generator.shuffle(rows := list(range(1, 10)))
            expected += rows
    assert labels_of(train_reader([number()], dict.fromkeys("ab", TEN["a"]), kind, shuffle=True, epoch=2)) == expected


def test_the_fallback_predicts_once_and_in_order():
    write_files("train", TEN | {".DS_Store": "\udcff"})
    config = {"data_path": "train", "shuffle": True, "epoch": 3}
    data = DataSet({"train_reader": {"type": "BasicDataSetReader", "fields": [number()], "config": config}}).build()
    assert (data.dev_reader, data.test_reader, data.predict_reader.name) == (None, None, "predict_reader")
    assert labels_of(data.predict_reader) == list(range(10))
    assert len(labels_of(data.train_reader)) == 30


def test_run_and_stop_drive_an_iterator_of_named_batches():
    fields = [
        field(PAIR, name="text a"),
        field(PAIR, name="text b"),
        number(name="id", join_calculation=False),
        number(),
    ]
    reader = train_reader(fields, {"a": f"a\tb\tnot read\t7\n{'c ' * 70_000}\t\t\t8\n"}, batch_size=1)
    reader.create_reader()
    for _ in range(2):
        reader.run()
        view = reader.instance_fields_dict()
        assert list(view) == ["text a", "label"]
        assert (values(view["text a"]["id"]["src_ids"]), view["label"]["emb"]) == ([[1, 4, 2, 5, 2]], None)
        assert values(reader.instance_fields_dict()["text a"]["id"]["seq_lens"]) == [512]
        with pytest.raises(StopIteration):
            reader.instance_fields_dict()
        reader.stop()
    with pytest.raises(InputError, match="Call run first"):
        reader.instance_fields_dict()


def test_batches_are_dealt_to_ranks_with_their_rows(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, expected in enumerate(["012678", "3459"]):
        monkeypatch.setenv("RANK", str(rank))
        reader = train_reader([number()], TEN, batch_size=3, need_data_distribute=True, need_generate_examples=True)
        assert "".join(row.label for _, rows in reader.data_generator()() for row in rows) == expected
    assert labels_of(train_reader([number()], TEN)) == list(range(10))


def test_skipped_lines_unknown_tags_and_misaligned_rows_are_reported_once(caplog):
    tags = field("ErnieSeqlabelLabelFieldReader", name="tags", vocab_path="tags.txt", max_seq_len=4)
    tags["tokenizer"]["unk_token"] = "O"
    lines = "a b\tB I\n\na\nb\tX\na b c\tB I O O\n" + "\n" * 50
    reader = train_reader([field("ErnieTextFieldReader", max_seq_len=4), tags], {"a": lines}, epoch=2)
    assert len(batches_of(reader)) == 2
    for report in ("a:2: this line is skipped: it is blank", "a:3: this line is skipped: it has 1 column, not 2"):
        assert caplog.text.count(report) == 1
    for report in ("unknown tag 'X' becomes 'O'", "a:5: field tags has 4 tags for 3 tokens", "more lines are skipped"):
        assert caplog.text.count(report) == 1
    assert {kind: len(places) for kind, places in reader.problems.items()} == {"skipped": 52, "misaligned": 1}


@pytest.mark.parametrize(
    ("fields", "text", "config", "message"),
    [
        ([number()], "1\n\n2\nx\n", {"shuffle": True}, "train/a:4: field label: 'x' is not a number"),
        ([number()], "1\n\udcff\n", {}, "train/a:2: not valid UTF-8"),
        ([number()], "1", {"sampling_rate": 0.5}, "train_reader: config: sampling_rate: every row is read"),
        ([number()], "1", {"batch_size": 0}, "config: batch_size: should be greater"),
        ([number()], "1", {"data_path": "train/a"}, "train/a: Not a directory"),
        ([number()], "1", {"data_path": "gone"}, "gone: No such file"),
        ([], "1", {}, "^train_reader: fields must list each column"),
        ([number(), number()], "1", {}, "under its own name"),
        ([field(PAIR), number()], "1", {}, "field text is half a pair"),
    ],
)
def test_bad_input_is_named(fields, text, config, message):
    with pytest.raises(InputError, match=message):
        batches_of(train_reader(fields, {"a": text}, **config))


def test_the_whole_config_is_not_taken_for_its_readers():
    with pytest.raises(InputError, match="the object under dataset_reader"):
        DataSet({"dataset_reader": {}}).build()


def test_users_register_their_own_classes(monkeypatch):
    for registry in (RegisterSet.tokenizer, RegisterSet.field_reader, RegisterSet.data_set_reader):
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))

    @RegisterSet.tokenizer.register
    class Backwards(FullTokenizer):
        def tokenize(self, text):
            return list(reversed(text))

    @RegisterSet.field_reader.register("Size")
    class SizeReader(BaseFieldReader):
        def convert_texts_to_ids(self, batch_text):
            return [np.array(list(map(len, batch_text)))]

    @RegisterSet.data_set_reader.register
    class Constant(BaseDataSetReader):
        def data_generator(self):
            return lambda: iter([self.fields[0].field_reader.convert_texts_to_ids(["ab"])])

    fields = [field("TextFieldReader", "Backwards"), number("Size")]
    assert batches_of(train_reader(fields, {"a": "abc\t1234\n"})) == [[[[6, 5, 4]], [3], [4]]]
    assert batches_of(train_reader(fields, {}, "Constant")) == [[[[5, 4]], [2]]]
    assert RegisterSet.field_reader["Size"] is SizeReader
    with pytest.raises(KeyError):
        RegisterSet.field_reader["SizeReader"]
