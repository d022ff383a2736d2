"""JSONL to gpt2 ids with HF datasets' `map`, on every core: by_datasets.py FOLDER OUTPUT TOKENIZER_JSON"""

import glob
import os
import sys

import datasets
from tokenizers import Tokenizer

if __name__ == "__main__":
    source, output, definition = sys.argv[1:]
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = Tokenizer.from_file(definition)
    end = tokenizer.token_to_id("<|endoftext|>")

    def encode(texts):
        return {"ids": [[*encoded.ids, end] for encoded in tokenizer.encode_batch_fast(texts)]}

    files, cores = sorted(glob.glob(f"{source}/*.jsonl")), os.cpu_count()
    texts = datasets.load_dataset("json", data_files=files, split="train", cache_dir=f"{output}-cache", num_proc=cores)
    os.makedirs(output)
    texts.map(
        encode,
        input_columns="text",
        batched=True,
        batch_size=256,
        num_proc=cores,
        remove_columns="text",
        features=datasets.Features(ids=datasets.List(datasets.Value("uint16"))),
        cache_file_name=f"{output}/ids.arrow",
    )
