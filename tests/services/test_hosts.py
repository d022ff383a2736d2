"""A build on three hosts that share only a network and S3, with the default settings of Dask and of tokenmill."""

import json
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.services.hosts import HEAD, INJECTED, Host, isolated
from tests.support.building import build, write_jsonl, write_recipe
from tests.support.curating import prose
from tests.support.projects import project
from tests.support.running import COMMAND, environment, eventually
from tests.support.serving import DASK, QUIET_DASK, S3, Dask, Service
from tokenmill.service.server import Server, new_password

pytestmark = pytest.mark.services


def with_near_copies(folder, s3):
    """A recipe for six files. The first five records of each are near copies of the first file's."""
    for file in range(6):
        texts = [f"{prose(number if number < 5 else 100 * file + number, 20)} {file}" for number in range(20)]
        write_jsonl(folder / f"raw/{file}.jsonl", texts)
    s3.filesystem().put(f"{folder}/raw", "data/raw", recursive=True)
    return project(folder, files=0, sources=[{"path": "s3://data/raw"}], process=["near_dedup"])


def shards(s3, output):
    found = s3.filesystem().cat(s3.filesystem().find(f"{output}/shards"))
    return {Path(path).name: content for path, content in found.items()}


@isolated
def test_a_host_that_is_cut_off_and_one_that_is_killed_in_the_shuffle_cost_only_time(folder):
    with ExitStack() as stack:
        server = Server.start(HEAD, 0, new_password(), "serve", {})
        stack.callback(server.stop)
        dask = stack.enter_context(Dask(folder, HEAD))
        s3 = stack.enter_context(S3(folder, HEAD))
        os.environ.update(s3.variables)
        recipe = with_near_copies(folder, s3)
        clean = build(folder, recipe, "output=s3://data/clean")
        assert clean["records"]["dropped"] == {"near_dedup": 25}

        workers = {}
        for number, name in enumerate(("first", "second", "third"), 2):
            host = Host(name, number)
            command = [DASK, "worker", dask.address, "--host", host.address, "--nthreads", 1, "--no-nanny"]
            command += [*QUIET_DASK, "--preload", INJECTED / "holding.py"]
            env = environment(HOLD_AT="Reduce")
            workers[host] = stack.enter_context(host.start_with_own_disk(command, folder / f"{name}.log", env=env))
        for worker in workers.values():
            worker.says("Registered to")
            root = Path(f"/proc/{worker.process.pid}/root")
            assert not (root / folder.relative_to("/") / "raw").exists()
            assert all(os.statvfs(f"{root}/{path}").f_flag & os.ST_RDONLY for path in ("var/tmp", __file__))

        def next_to_hold_the_bucket():
            def holders():
                assert run.process.poll() is None, run.output()
                return [host for host, worker in workers.items() if "A step is held" in worker.output()]

            (host,) = eventually(holders, 180)
            return host, workers.pop(host)

        server.wait()
        command = [COMMAND, "run", write_recipe(folder, recipe), "--cluster", dask.address, "--output=s3://data/out"]
        env = environment(PREFECT_API_URL=server.api_url, PREFECT_API_AUTH_STRING=server.password)
        run = stack.enter_context(Service(command, folder / "run.log", env=env))

        silent, on_silent = next_to_hold_the_bucket()
        silent.link("down")
        _, on_killed = next_to_hold_the_bucket()
        on_killed.kill()
        _, on_last = next_to_hold_the_bucket()

        silent.link("up")
        on_silent.process.send_signal(signal.SIGUSR1)
        on_silent.says("The held step has finished")
        on_last.process.send_signal(signal.SIGUSR1)
        assert run.process.wait(180) == 0, run.output()
        assert "Traceback" not in run.output()
        assert json.loads(s3.filesystem().cat_file("data/out/manifest.json"))["release"] == clean["release"]
        assert shards(s3, "data/out") == shards(s3, "data/clean")
