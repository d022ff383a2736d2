"""Benchmarks of the model steps: python -m tests.benchmarks.models CORPUS_DIR [--records 192] [--device cuda]

The peer is a plain transformers loop in float32, over padded batches of 32 in file order. The records are the corpus's,
cut to log-normal lengths. Each side has a process of its own, so that its peak memory is its own; loading is not timed.
Prints one JSON object for each job. `ratio` is the peer's over ours, so more is better, and it must reach `target`.
"""

import argparse
import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np

from tests.benchmarks.measuring import report
from tokenmill.core.ragged import Texts
from tokenmill.operators import models
from tokenmill.operators.models.reference import ModelSpec

SPECS = {
    "perplexity": ModelSpec(kind="perplexity", model="distilbert/distilgpt2", max_tokens=512),
    "classifier": ModelSpec(
        kind="classifier", model="distilbert/distilbert-base-uncased-finetuned-sst-2-english", label=1, max_tokens=512
    ),
    "embedding": ModelSpec(kind="embedding", model="sentence-transformers/all-MiniLM-L6-v2", max_tokens=256),
}
BATCH_SIZE = 32
MEDIAN_CHARS, SIGMA = 300, 1.0
TARGETS = {"cpu": 2.5, "cuda": 4.0}
RECORDS = {"cpu": 192, "cuda": 8192}


def records(corpus, count):
    lengths = np.random.default_rng(0).lognormal(np.log(MEDIAN_CHARS), SIGMA, count).astype(int) + 1
    with open(corpus, encoding="utf-8") as lines:
        return [json.loads(line)["text"][:length] for line, length in zip(islice(lines, count), lengths, strict=True)]


def ours(spec, device):
    model = models.resolve_model(spec, ".")
    return lambda texts: models.annotate(spec, model, Texts.of(texts), device)


def theirs(spec, device):
    import torch
    import transformers

    auto = {"perplexity": "AutoModelForCausalLM", "classifier": "AutoModelForSequenceClassification"}
    model = getattr(transformers, auto.get(spec.kind, "AutoModel")).from_pretrained(spec.model).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(spec.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    @torch.inference_mode()
    def batch(texts):
        causal = spec.kind == "perplexity"
        texts = [tokenizer.bos_token + text for text in texts] if causal else texts
        given = tokenizer(
            texts, padding=True, truncation=True, max_length=spec.max_tokens + causal, return_tensors="pt"
        )
        output, mask = model(**given.to(device))[0], given.attention_mask
        if causal:
            targets = given.input_ids.roll(-1, 1)
            losses = torch.nn.functional.cross_entropy(output.flatten(0, 1), targets.flatten(), reduction="none")
            return ((losses.view_as(mask)[:, :-1] * mask[:, 1:]).sum(1) / mask[:, 1:].sum(1)).exp()
        if spec.kind == "classifier":
            return output.softmax(1)[:, spec.label]
        return torch.nn.functional.normalize((output * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    def loop(texts):
        return torch.cat([batch(texts[at : at + BATCH_SIZE]) for at in range(0, len(texts), BATCH_SIZE)]).cpu().numpy()

    return loop


def measure(side, spec, texts, device):
    """Seconds, peak MiB and the values."""
    run = side(spec, device)
    run(texts[:2])
    import torch  # only now, so that each side imports it in its own way

    start = time.perf_counter()
    values = run(texts)
    seconds = time.perf_counter() - start
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else resource.getrusage(0).ru_maxrss * 1024
    return seconds, peak / 2**20, values


def apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--device", choices=TARGETS, default="cuda" if models.local_gpu() else "cpu")
    parser.add_argument("--only", action="append", choices=SPECS)
    parser.add_argument("--records", type=int)
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    device, peer = arguments.device, "transformers, batches of 32 in file order"
    texts = records(arguments.corpus / "en.jsonl", arguments.records or RECORDS[device])

    for kind in arguments.only or SPECS:
        runs = [[apart(side, SPECS[kind], texts, device) for side in (ours, theirs)] for _ in range(arguments.repeats)]
        (*_, values), (*_, expected) = runs[0]
        tolerance = 1e-3 if device == "cpu" else 0.1
        np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance / (100 if device == "cpu" else 1))
        speed_up = None if kind == "embedding" else TARGETS[device]
        for at, (what, unit, target) in enumerate([("time", "s", speed_up), ("peak memory", "MiB", 1.0)]):
            mine, peers = (median(run[side][at] for run in runs) for side in (0, 1))
            report(
                f"{kind} of {len(texts):,} records on {device}: {what}", peer, mine, peers, unit, peers / mine, target
            )


if __name__ == "__main__":
    main()
