"""Under accelerate, `gather_for_metrics` gives every row of a loader once. This file is also each rank's script."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tokenmill
from tokenmill.loaders.torch import loader

OPTIONS = [{"batch_size": 7}, {"batch_size": 1}, {"max_tokens": 200, "sort_by_length": True}]


def evaluate(dataset, folder, backend):
    from accelerate import Accelerator

    rank, ranks = (int(sys.argv[at]) for at in (4, 5))
    # The ranks meet through a file, since torch's TCP store would listen on every interface.
    torch.distributed.init_process_group(backend, f"file://{folder}/ranks", rank=rank, world_size=ranks)
    accelerator, found = Accelerator(cpu=backend == "gloo", gradient_accumulation_steps=1000), []
    for options in OPTIONS:
        found.append({"rows": [], "lengths": [], "steps": 0})
        for batch in accelerator.prepare(loader(tokenmill.open(dataset), **options)):
            with accelerator.accumulate():
                found[-1]["steps"] += accelerator.sync_gradients
            rows, lengths = accelerator.gather_for_metrics((batch["index"], batch["text_length"]))
            found[-1]["rows"] += rows.tolist()
            found[-1]["lengths"] += lengths.tolist()
    Path(folder, f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


TWO_GPUS = [pytest.mark.gpu, pytest.mark.skipif("torch.cuda.device_count() < 2", reason="it needs two GPUs")]


@pytest.mark.services
@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 3), pytest.param("nccl", 2, marks=TWO_GPUS)])
def test_every_row_is_gathered_once_and_accumulation_ends_only_with_the_loop(tmp_path, backend, ranks):
    from tests.loaders.samples import sample
    from tests.support.running import environment

    ds, processes, loopback = sample("buckets"), [], "lo0" if sys.platform == "darwin" else "lo"
    common = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "MASTER_ADDR": "127.0.0.1"}
    for rank in range(ranks):
        env = environment(**common, RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks)
        arguments = [ds.folder.url, tmp_path, backend, str(rank), str(ranks)]
        processes.append(subprocess.Popen([sys.executable, "-P", __file__, *arguments], env=env))
    try:
        assert [process.wait(300) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
    for found in json.loads((tmp_path / "0.json").read_text()):
        gathered = sorted(zip(found["rows"], found["lengths"], strict=True))
        assert gathered == [(number, len(row["text"])) for number, row in enumerate(ds)]
        assert found["steps"] == 1


if __name__ == "__main__":
    evaluate(*sys.argv[1:4])
