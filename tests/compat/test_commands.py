"""The two commands and `build_tfrecord`, on the real server."""

import json
from pathlib import Path

import pytest

from tests.compat import plain
from tests.support.golden import cases, golden
from tests.support.running import in_process, result, tokenmill
from tests.tokenizers.plain import prose
from tokenmill import InputError, flows

pytestmark = pytest.mark.usefixtures("prefect_server")

TEXTS = [text * 4 for text in prose(19)]


@pytest.fixture(autouse=True)
def _default_paths(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/train_test.txt").write_text("".join(json.dumps([text]) + "\n" for text in [*TEXTS, "short"]))
    Path("spm_model").mkdir()
    Path("spm_model/ch.model").write_bytes(model.serialized_model_proto())


def test_the_defaults_are_the_originals_and_the_steps_are_tasks(model, prefect_server):
    said = tokenmill("prepare-data", "--no_shuffle").stdout
    ids = [model.encode(f"丨{text}丨") for text in TEXTS]
    assert plain.read_windows("data/tokenized/tokenized.tfrecord") == plain.windows(ids, 512, 8)
    assert "from 16 of 20 documents" in said
    assert "Dropped 3 documents in each epoch's incomplete last group" in said
    (run, *_) = prefect_server.flow_runs(flows={"name": {"any_": ["prepare-data"]}})
    tasks = prefect_server.ended_task_runs(run["id"], last="write")
    assert sorted(task["name"].split()[0] for task in tasks) == ["encode", "load", "tokenizer", "write"]

    flags = ["--tail", "pad", "--keep_last_group", "--no_shuffle", "--n_ctx", 9, "--pad", -1, "--epochs", 2, "--json"]
    assert result(in_process("prepare-data", *flags))["steps"]["encode"] == {"ran": 0, "cached": 1}
    assert plain.read_windows("data/tokenized/tokenized.tfrecord") == 2 * plain.windows(ids, 9, 8, -1, "pad", True)


def test_the_function_writes_what_the_command_does(model, capsys):
    in_process("prepare-data", "--save_tfrecord_path", "out", "--n_ctx", 16, "--batch_size", 2, "--epochs", 2)
    returned = flows.build_tfrecord(Path("data/train_test.txt"), "other", model, 10, 16, 2, epochs=2)
    assert Path("out/tokenized.tfrecord").read_bytes() == Path("other/tokenized.tfrecord").read_bytes()
    assert returned["documents"] == {"read": 20, "kept": 18, "too_short": 1, "last_group": 1}
    assert "Dropped 1 document in each epoch's incomplete last group" in capsys.readouterr().out
    with pytest.raises(InputError, match="not a loaded SentencePieceProcessor"):
        flows.build_tfrecord("data/train_test.txt", "other", "spm_model/ch.model", 10, 16, 2)
    Path("bad.txt").write_text("[7]\n")
    with pytest.raises(InputError, match=r"bad\.txt:1: "):
        flows.build_tfrecord("bad.txt", "other", model, 10, 16, 2)


@pytest.mark.services
@cases("window_text")
def test_golden_text_through_the_command(case, public):
    Path("golden.txt").write_bytes(case["input"]["file"].encode())
    model = public / "reference" / "golden" / golden("window_text")["model"]
    flags = [f"--{name}={value}" for name, value in case["params"].items()]
    flags += ["--spm_model_path", model, "--raw_data_path", "golden.txt", "--save_tfrecord_path", ".", "--no_shuffle"]
    in_process("prepare-data", *flags, "--tail", "pad", "--keep_last_group")
    assert plain.read_windows("tokenized.tfrecord") == case["expected"]["windows"]


@pytest.mark.services
def test_the_file_has_the_bytes_that_tensorflow_writes(model):
    import tensorflow as tf

    with tf.io.TFRecordWriter("theirs") as writer:
        for ids in plain.windows([model.encode(f"丨{text}丨") for text in TEXTS], 64, 3, -1):
            feature = tf.train.Feature(int64_list=tf.train.Int64List(value=ids))
            writer.write(tf.train.Example(features=tf.train.Features(feature={"ids": feature})).SerializeToString())
    flows.build_tfrecord("data/train_test.txt", ".", model, 10, 64, 3, -1, shuffle=False)
    assert Path("tokenized.tfrecord").read_bytes() == Path("theirs").read_bytes()


def test_pairs_are_prepared_with_the_old_options():
    Path("chat.tsv").write_text("你好吗\t我很好\n\n你是谁\t我是机器人\n", "utf-8")
    limits = ["--max_voc_length", 3, "--min_word_appear", 2, "--max_sentence_length", 1]
    said = in_process("prepare-pairs", "chat.tsv", "--output", "new/corpus.pth", *limits).stdout
    assert "Wrote 2 pairs and 5 words to new/corpus.pth" in said
    assert "Skipped 1 line without exactly two columns. The first is chat.tsv:2: it is blank" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prepare-data", "--n_ctx", 0], "--n_ctx: should be greater than or equal to 1"),
        (["prepare-data", "--raw_data_path", "gone.txt"], "gone.txt: cannot be read"),
        (["prepare-data", "--raw_data_path", "data"], "data: not a regular file"),
        (["prepare-data", "--spm_model_path", "gone"], "gone: cannot be read"),
        (["prepare-data", "--spm_model_path", "data/train_test.txt"], "not a SentencePiece model"),
        (["prepare-data", "--save_tfrecord_path", "spm_model/ch.model"], "ch.model: this is a file"),
        (["prepare-pairs", "data/train_test.txt"], "no line has exactly two columns"),
        (["prepare-pairs", "data/train_test.txt", "--output", "data"], "data: the output needs this name"),
        (["prepare-pairs", "data/train_test.txt", "--max_voc_length", -1], "--max_voc_length: should be"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    assert message in in_process(*arguments, status=2).stderr
