"""Configs and files for the tests of the field readers."""

from pathlib import Path

from tokenmill.compat.ernie import DataSet, Field

WORDS = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "a", "b", "c", "##a", "##b", "中", "σ", "##ς", "e", "'", "▁a", "▁中"]


def write_vocabularies(vocabularies):
    for name, tokens in vocabularies.items():
        Path(name).write_bytes("".join(f"{token}\n" for token in tokens).encode())


def field(reader, tokenizer="CustomTokenizer", **changes):
    keys = {"name": "text", "data_type": "string", "reader": {"type": reader}, "vocab_path": "words.txt"}
    return keys | {"tokenizer": {"type": tokenizer}} | changes


def number(reader="ScalarFieldReader", **changes):
    return {"name": "label", "data_type": "int", "reader": {"type": reader}, "need_convert": False, **changes}


def field_reader(config):
    return Field.from_dict(config).field_reader


def write_files(folder, files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path(folder, name).write_bytes(text.encode(errors="surrogateescape"))


def train_reader(fields, files, kind="BasicDataSetReader", **config):
    write_files("train", files)
    settings = {"type": kind, "fields": fields, "config": {"data_path": "train", **config}}
    return DataSet({"train_reader": settings}).build().train_reader


def values(array):
    """As the golden files have them: without a third axis."""
    return (array[..., 0] if array.ndim == 3 else array).tolist()
