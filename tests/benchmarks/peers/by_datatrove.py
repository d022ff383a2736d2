"""JSONL or Parquet to ids with datatrove, on every core, unshuffled: by_datatrove.py FOLDER OUTPUT TOKENIZER_JSON"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader, ParquetReader
from datatrove.pipeline.tokens import DocumentTokenizer


class TextTokenizer(DocumentTokenizer):
    """Reads a special token in a document as text, as tokenmill does. The corpus has SmolLM2's `<filename>`."""

    def run(self, data, rank=0, world_size=1):
        self.tokenizer.encode_special_tokens = True
        return super().run(data, rank, world_size)


if __name__ == "__main__":
    source, output, tokenizer = sys.argv[1:]
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a process for each core does better
    encode = TextTokenizer(output, tokenizer, eos_token="<|endoftext|>", shuffle_documents=False, batch_size=256)
    reader = ParquetReader if os.listdir(source)[0].endswith(".parquet") else JsonlReader
    pipeline = [reader(source), encode]
    LocalPipelineExecutor(pipeline, tasks=os.cpu_count(), logging_dir=f"{output}-logs").run()
