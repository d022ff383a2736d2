"""Under real trainers, every row is seen once in an epoch, and a resumed run ends as an unbroken one does."""

import json
import subprocess
import sys
from itertools import product

import pytest
import torch

from tests.loaders import trainers
from tests.loaders.samples import sample
from tests.loaders.trainers import BATCH_SIZE, EPOCHS, TASKS, TRAINERS, Job, counted, rows_in
from tests.support.running import environment

pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLES = {
    "causal": "stream",
    "packed": "prompts",
    "chat": "chat",
    "classification": "records",
    "tagging": "records",
    "translation": "buckets",
}
JOBS = [*product(TRAINERS, ["causal"], ["loader"]), *product(TRAINERS, TASKS, ["dataset"])]


def check(job, ranks):
    """To give two ranks equal batches, a trainer repeats a few rows. A loader repeats one for an empty batch."""
    if job.given == "dataset":
        rows = counted(rows_in(job.rows.collate([item]))[0] for item in job.rows)
    else:
        rows = counted(row["input_ids"].tolist() for row in job.ds)
    most_repeated = 0 if len(ranks) == 1 else 1 if job.given == "loader" else 2 * BATCH_SIZE - 1
    epochs = [[], []]
    for rank in ranks:
        half = len(rank["seen"]) // EPOCHS
        epochs[0] += rank["seen"][:half]
        epochs[1] += rank["seen"][half:]
        assert rank["moved"] > 0.01
        assert rank["gaps"]
        assert max(rank["gaps"]) < 1e-6, rank["gaps"]
    for epoch in epochs:
        assert counted(epoch) >= rows
        assert len(epoch) - rows.total() <= most_repeated
    assert epochs[0] != epochs[1]


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(("trainer", "task", "given"), JOBS)
def test_in_one_process(tmp_path, trainer, task, given):
    job = Job(trainer, task, given, sample(SAMPLES[task]).folder.url, tmp_path)
    check(job, [job.run()])


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    """Each rank's results. Lightning starts its own second process, and the others are started as torchrun would."""
    results = [{}, {}]
    for family, ranks in (("others", [0, 1]), ("lightning", [None])):
        folder = tmp_path_factory.mktemp(family)
        own = [job for job in JOBS if (job[0] == "lightning") == (family == "lightning")]
        jobs = {"-".join(job): [*job, sample(SAMPLES[job[1]]).folder.url] for job in own}
        (folder / "jobs.json").write_text(json.dumps(jobs))
        common = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}
        processes = []
        for rank in ranks:
            size = None if rank is None else 2
            env = environment(**common, RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
            processes.append(subprocess.Popen([sys.executable, "-P", trainers.__file__, family, folder], env=env))
        try:
            assert [process.wait(500) for process in processes] == [0] * len(ranks)
        finally:
            for process in processes:
                process.kill()
        for rank, found in enumerate(results):
            found |= json.loads((folder / f"{rank}.json").read_text())
    return results


@pytest.mark.services
@pytest.mark.parametrize(("trainer", "task", "given"), JOBS)
def test_in_two_processes(two_processes, tmp_path, trainer, task, given):
    job = Job(trainer, task, given, sample(SAMPLES[task]).folder.url, tmp_path)
    check(job, [rank[f"{trainer}-{task}-{given}"] for rank in two_processes])


@pytest.mark.services
def test_a_loader_made_before_the_process_group_reads_its_own_rows(two_processes):
    rows = [row for rank in two_processes for row in rank["before the group"] if row >= 0]
    assert sorted(rows) == list(range(len(sample("stream"))))


@pytest.mark.services
@pytest.mark.parametrize("way", ["Trainer", "prepare_data_loader"])
def test_dealing_a_loader_again_is_refused_with_the_remedy(two_processes, way):
    for rank in two_processes:
        assert "tokenmill.loaders.torch.dataset(ds)" in rank["refusals"][way]
