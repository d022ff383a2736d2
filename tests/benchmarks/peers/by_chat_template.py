"""Ids and masks by transformers, on every core: by_chat_template.py FOLDER OUTPUT TOKENIZER_JSON TEMPLATE"""

import glob
import os
import sys
from pathlib import Path

import datasets
from transformers import PreTrainedTokenizerFast

if __name__ == "__main__":
    source, output, definition, template = sys.argv[1:]
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=definition, chat_template=Path(template).read_text("utf-8"))

    def encode(conversations):
        encoded = tokenizer.apply_chat_template(conversations, return_dict=True, return_assistant_tokens_mask=True)
        return {"ids": encoded["input_ids"], "mask": encoded["assistant_masks"]}

    files, cores = sorted(glob.glob(f"{source}/*.jsonl")), os.cpu_count()
    chats = datasets.load_dataset("json", data_files=files, split="train", cache_dir=f"{output}-cache", num_proc=cores)
    os.makedirs(output)
    chats.map(
        encode,
        input_columns="messages",
        batched=True,
        batch_size=256,
        num_proc=cores,
        remove_columns="messages",
        features=datasets.Features(
            ids=datasets.List(datasets.Value("uint16")), mask=datasets.List(datasets.Value("uint8"))
        ),
        cache_file_name=f"{output}/ids.arrow",
    )
