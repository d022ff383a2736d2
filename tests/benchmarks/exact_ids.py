"""Check published tokenizers against their references: `python -m tests.benchmarks.exact_ids CORPUS_DIR`.

Ids must be equal, except in a text from which the library makes a special id: there ours must make none.
Prints one JSON object for each tokenizer and file, and exits with status 1 if any text is wrong.
"""

import argparse
import json
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import sentencepiece
from huggingface_hub import hf_hub_download

from tests.benchmarks.bpe import documents_of, parts_of
from tests.support import published
from tests.tokenizers import plain
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import FileSpec, PretrainedSpec, SentencePieceSpec

OTHERS = [
    "FacebookAI/roberta-base",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]
DEFINITIONS = [*published.BYTE_BPES, published.MISTRAL_JSON, *OTHERS]
MISTRAL, T5, TRAINED = MODELS = ["Mistral's .model", "T5's .model", "a trained unigram"]


def of_definition(name):
    """Our files, and the reference's way to encode a list of documents."""
    if name in OTHERS:
        files, path = kinds.obtain(PretrainedSpec(pretrained=name), "."), hf_hub_download(name, "tokenizer.json")
    else:
        files, path = published.obtain(name), published.definition(name)
    encode = published.library(path).encode_batch_fast
    return files, lambda texts: [encoding.ids for encoding in encode(texts, add_special_tokens=False)]


def of_model(name, corpus):
    with tempfile.TemporaryDirectory() as folder:
        if name == TRAINED:
            samples = (list(islice(documents_of(corpus / f"{one}.jsonl"), 0, None, 30)) for one in ("en", "zh"))
            path = plain.write(plain.trained(SentencePieceSpec(), *samples), Path(folder)) / "tokenizer.model"
        elif name == T5:
            path = shutil.copy(hf_hub_download(OTHERS[-1], "spiece.model"), folder)
        else:
            path = published.mistral_model(published.MISTRAL_MODELS[0], folder)
        return kinds.obtain(FileSpec(path=str(path)), "."), sentencepiece.SentencePieceProcessor(str(path)).encode


def check(ours, reference, documents):
    specials = {token.id for token in ours.specials} - {ours.unk_id}
    counts = dict.fromkeys(["equal", "spell_a_special_token", "wrong"], 0)
    for part in parts_of(documents, 1 << 22):
        for ids, expected in zip(ours.encode_texts(Texts.of(part)).tolist(), reference(part), strict=True):
            if specials.isdisjoint(ids) and ids == expected:
                counts["equal"] += 1
            elif specials.isdisjoint(ids) and not specials.isdisjoint(expected):
                counts["spell_a_special_token"] += 1
            else:
                counts["wrong"] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder of en.jsonl and zh.jsonl")
    parser.add_argument("--every", type=int, default=1, help="check only every nth document")
    parser.add_argument("--only", action="append", choices=[*DEFINITIONS, *MODELS])
    options, wrong = parser.parse_args(), 0
    for name in options.only or [*DEFINITIONS, *MODELS]:
        files, reference = of_model(name, options.corpus) if name in MODELS else of_definition(name)
        ours = kinds.load_tokenizer(files)
        inputs = {
            language: islice(documents_of(options.corpus / f"{language}.jsonl"), 0, None, options.every)
            for language in ("en", "zh")
        }
        for texts, documents in {**inputs, "seeded": plain.awkward(3000, 2) + plain.hard(20_000, 2)}.items():
            counts = check(ours, reference, documents)
            print(json.dumps({"tokenizer": name, "engine": ours.engine, "texts": texts, **counts}), flush=True)
            wrong += counts["wrong"]
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
