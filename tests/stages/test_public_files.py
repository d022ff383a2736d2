"""Real files, each built from a short recipe and checked against the libraries that users would read it with."""

import csv
import json

import numpy as np
import pytest
import sentencepiece

import tokenmill
from tests.support.building import build
from tests.support.projects import texts_in
from tests.support.reporting import report


def recipe_file(folder, public, text):
    assert len(text.strip().splitlines()) < 14
    (folder / "data").symlink_to(public / "data")
    (folder / "recipe.yaml").write_text("output: out\n" + "\n".join(line[8:] for line in text.splitlines()))
    return folder / "recipe.yaml"


def lines_of(path):
    return path.read_text("utf-8").splitlines()


def speeches(text):
    return [speech.strip("\n") for speech in text.split("\n\n") if speech.strip()]


def poems(text):
    return ["\n".join(poem["paragraphs"]) for poem in json.loads(text)]


def articles(text):
    return [json.loads(line)[0] for line in text.split("\n") if line]


@pytest.mark.parametrize(
    ("name", "format", "column", "tokenizer", "read", "count"),
    [
        ("en/tinyshakespeare.txt", "paragraphs", "text", "{kind: sentencepiece}", speeches, 7222),
        ("zh/ci.song.0.json", "json", "paragraphs", "{kind: sentencepiece}", poems, 1000),
        ("zh/news_jsonlist.txt", "jsonl", 0, "{path: data/zh/ch.model}", articles, 100),
    ],
)
def test_tensorflow_reads_back_sentencepieces_ids(tmp_path, public, name, format, column, tokenizer, read, count):
    import tensorflow as tf

    text = f"""
        sources: [{{path: data/{name}, format: {format}}}]
        tokenizer: {tokenizer}
        fields: {{text: {{column: {column}}}}}
        formats: [tfrecord]
    """
    assert build(tmp_path, recipe_file(tmp_path, public, text))["records"]["kept"] == count
    model = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "out/current/tokenizer/tokenizer.model"))
    texts = read((public / "data" / name).read_text("utf-8"))
    features = {"input_ids": tf.io.FixedLenFeature([1024], tf.int64), "length": tf.io.FixedLenFeature([], tf.int64)}
    files = sorted(map(str, tmp_path.glob("out/current/train/*")))
    rows = tf.io.parse_example(list(tf.data.TFRecordDataset(files)), features)
    found = rows["input_ids"].numpy()[np.arange(1024) < rows["length"].numpy()[:, None]]
    assert found.tolist() == [token for ids in model.encode(texts) for token in [*ids, model.eos_id()]]
    if "kind" in tokenizer:
        assert model.decode(model.encode(texts)) == texts


def test_chat_pairs(tmp_path, public):
    text = """
        sources: [{path: data/chat/chatterbot_zh_pairs.derived.tsv, header: false}]
        tokenizer: {kind: char}
        fields:
          question: {column: 0}
          answer: {column: 1}
        layout: {kind: buckets, by: answer}
    """
    build(tmp_path, recipe_file(tmp_path, public, text))
    found = zip(*(texts_in(tmp_path / "out", field=field) for field in ("question", "answer")), strict=True)
    assert list(map("\t".join, found)) == lines_of(public / "data/chat/chatterbot_zh_pairs.derived.tsv")


def test_headlines_with_numbered_classes(tmp_path, public):
    text = """
        sources: [{path: data/classify/thucnews_dev.tsv, header: false}]
        tokenizer: {path: data/vocab/ernie_1.0_vocab.txt}
        fields:
          text: {column: 0, special_tokens: true, max_length: 32}
          label: {kind: label, column: 1, names: data/classify/thucnews_class.txt}
        layout: {kind: buckets}
    """
    build(tmp_path, recipe_file(tmp_path, public, text))
    dataset, lines = tokenmill.open(tmp_path / "out"), lines_of(public / "data/classify/thucnews_dev.tsv")
    assert dataset.labels["label"] == lines_of(public / "data/classify/thucnews_class.txt")
    assert [row["label"] for row in dataset] == [int(line.split("\t")[1]) for line in lines]


def test_buckets_save_nine_tenths_of_the_padding_as_the_report_says(tmp_path, public):
    text = """
        sources: [data/classify/banking77_test.csv]
        tokenizer: {path: data/vocab/ernie_en_vocab.txt}
        fields:
          text: {special_tokens: true}
          category: {kind: label}
        layout: {kind: buckets, count: 8}
    """
    path = recipe_file(tmp_path, public, text)
    caption = report(tmp_path, path).sections["buckets"].blocks[0].caption
    build(tmp_path, path, "output=plain", "layout={kind: records}")
    bucketed, random = (
        sum(batch["text"].size - batch["text_length"].sum() for batch in tokenmill.open(tmp_path / name).batches(32))
        for name in ("out", "plain")
    )
    assert bucketed < random / 10
    assert float(caption.split()[-1].rstrip("%.")) == pytest.approx(100 * (1 - bucketed / random), abs=1)
    dataset = tokenmill.open(tmp_path / "out")
    with open(public / "data/classify/banking77_test.csv", newline="", encoding="utf-8") as file:
        expected = [row["category"] for row in csv.DictReader(file)]
    assert [dataset.labels["category"][row["category"]] for row in dataset] == expected


@pytest.mark.parametrize(
    "source",
    [
        "{files: {words: data/seqlabel/snips_dev_seq.in, slots: data/seqlabel/snips_dev_seq.out}}",
        "{path: data/seqlabel/snips_dev.derived.tsv, header: false, rename: {0: words, 1: slots}}",
    ],
)
def test_tagged_words(tmp_path, public, source):
    text = f"""
        sources: [{source}]
        tokenizer: {{path: data/vocab/ernie_en_vocab.txt}}
        fields:
          words: {{special_tokens: true}}
          slots: {{kind: tags, of: words}}
        layout: {{kind: buckets}}
    """
    build(tmp_path, recipe_file(tmp_path, public, text))
    dataset = tokenmill.open(tmp_path / "out")
    names = dataset.labels["slots"]
    found = [[names[tag] for tag in row["slots"] if tag != -100] for row in dataset]
    assert found == [line.split() for line in lines_of(public / "data/seqlabel/snips_dev_seq.out")]
