"""The four rule sets, MinHash and gpt2 ids with datatrove: by_datatrove_pipeline.py FOLDER OUTPUT TOKENIZER_JSON"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup, filters
from datatrove.pipeline.dedup.minhash import MinhashConfig
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer
from datatrove.pipeline.writers import JsonlWriter


def run(first_steps, output, tokenizer):
    """Some steps that read and filter, then MinHash and the tokenizer."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a process for each core does better
    kept, signatures, buckets, copies = (f"{output}-{name}" for name in ("kept", "signatures", "buckets", "copies"))
    encode = DocumentTokenizer(output, tokenizer, eos_token="<|endoftext|>", shuffle_documents=False, batch_size=256)
    cores = os.cpu_count()
    stages = [
        ([*first_steps, JsonlWriter(kept, compression=None), dedup.MinhashDedupSignature(signatures)], cores),
        ([dedup.MinhashDedupBuckets(signatures, buckets)], MinhashConfig().num_buckets),
        ([dedup.MinhashDedupCluster(buckets, copies)], 1),
        ([JsonlReader(kept), dedup.MinhashDedupFilter(copies), encode], cores),
    ]
    for number, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks, min(cores, tasks), logging_dir=f"{output}-logs-{number}").run()


if __name__ == "__main__":
    source, output, tokenizer = sys.argv[1:]
    rules = [
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    ]
    run([JsonlReader(source), *rules], output, tokenizer)
