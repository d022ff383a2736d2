"""Check five published tokenizers against the `tokenizers` library: `python -m tests.benchmarks.exact_ids CORPUS_DIR`.

Ids must be equal, except in a text from which the library makes a special id: there ours must make none.
Prints one JSON object for each tokenizer and file, and exits with status 1 if any text is wrong.
"""

import argparse
import json
import sys
from itertools import islice
from pathlib import Path

import tokenizers
from huggingface_hub import hf_hub_download

from tests.benchmarks.bpe import documents_of, parts_of
from tests.tokenizers.plain import awkward
from tokenmill.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import PretrainedSpec

MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]


def check(ours, library, documents):
    added = library.get_added_tokens_decoder()
    specials = {token for token in added if added[token].special} - {ours.unk_id}
    counts = dict.fromkeys(["equal", "spell_a_special_token", "wrong"], 0)
    for part in parts_of(documents, 1 << 22):
        expected = library.encode_batch_fast(part, add_special_tokens=False)
        for ids, encoding in zip(ours.encode_texts(Texts.of(part)).tolist(), expected, strict=True):
            if specials.isdisjoint(ids) and ids == encoding.ids:
                counts["equal"] += 1
            elif specials.isdisjoint(ids) and not specials.isdisjoint(encoding.ids):
                counts["spell_a_special_token"] += 1
            else:
                counts["wrong"] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder of en.jsonl and zh.jsonl")
    parser.add_argument("--every", type=int, default=1, help="check only every nth document")
    options, wrong = parser.parse_args(), 0
    for model in MODELS:
        ours = kinds.load_tokenizer(kinds.obtain(PretrainedSpec(pretrained=model), "."))
        library = tokenizers.Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
        library.encode_special_tokens = True
        library.no_truncation()
        library.no_padding()
        inputs = {
            name: islice(documents_of(options.corpus / f"{name}.jsonl"), 0, None, options.every)
            for name in ("en", "zh")
        }
        for name, documents in {**inputs, "awkward": awkward(3000)}.items():
            counts = check(ours, library, documents)
            print(json.dumps({"tokenizer": model, "engine": ours.engine, "texts": name, **counts}), flush=True)
            wrong += counts["wrong"]
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
