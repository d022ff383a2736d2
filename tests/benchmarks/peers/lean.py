"""JSONL to gpt2 ids on gigatoken, with no Prefect, cache, ledger or check: lean.py FOLDER OUTPUT TOKENIZER_JSON"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gigatoken
import msgspec
import numpy as np

END = 50256


class Record(msgspec.Struct):
    text: str


def convert(path):
    texts = [record.text for record in decoder.decode_lines(path.read_bytes())]
    ids = tokenizer.encode_batch(texts, parallel=False).layout
    np.save(output / path.stem, np.insert(ids.content.data.astype(np.uint16), ids.offsets.data[1:], END))


if __name__ == "__main__":
    source, output, definition = map(Path, sys.argv[1:])
    decoder, tokenizer = msgspec.json.Decoder(Record), gigatoken.Tokenizer.from_json(definition.read_text())
    output.mkdir()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(convert, sorted(source.iterdir())))
