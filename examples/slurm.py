"""Build a recipe on Slurm: `python slurm.py wiki.yaml --interface ib0 --jobs 8`. Other options go to `tokenmill run`.

It starts a Dask scheduler here, and keeps so many jobs of workers in Slurm's queue until the build is over.
"""

import argparse
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from dask_jobqueue import SLURMCluster

# The scheduler would import this for the first task. From a shared disk that can take longer than workers wait for it.
from tokenmill.flows import prepare  # noqa: F401

LOGS = Path("slurm-logs").resolve()
POLL_SECONDS = 10
QUEUE_SECONDS = 7 * 24 * 3600
NO_DASHBOARD = "127.0.0.1:0"

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("--interface", required=True, help="the network that this machine and the nodes share")
parser.add_argument("--jobs", type=int, default=4)
parser.add_argument("--cores", type=int, default=8, help="of each job, which has a worker process for each")
parser.add_argument("--gb-per-core", type=float, default=4)
parser.add_argument("--walltime", default="04:00:00")
parser.add_argument("--partition")
parser.add_argument("--account")
options, for_tokenmill = parser.parse_known_args()


def start_cluster() -> SLURMCluster:
    LOGS.mkdir(exist_ok=True)
    return SLURMCluster(
        job_name="tokenmill",
        queue=options.partition,
        account=options.account,
        walltime=options.walltime,
        interface=options.interface,
        cores=options.cores,
        processes=options.cores,  # extraction and your own functions hold the GIL, so threads would take turns
        memory=f"{options.cores * options.gb_per_core}GiB",
        log_directory=str(LOGS),
        # Other users can reach the ports, so they ask for a certificate, which is made for this run.
        security=True,
        shared_temp_directory=str(LOGS),
        scheduler_options={"dashboard": False, "dashboard_address": NO_DASHBOARD},
        # Slurm limits the memory. Dask would count mapped files too, and pause a worker that has room enough.
        worker_extra_args=["--memory-limit", "0", "--no-dashboard", "--dashboard-address", NO_DASHBOARD],
    )


def start_build(cluster: SLURMCluster) -> subprocess.Popen[bytes]:
    variables = {
        "TOKENMILL_WORKER_WAIT": str(QUEUE_SECONDS),
        **os.environ,
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": cluster.security.tls_ca_file,
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": cluster.security.tls_client_cert,
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": cluster.security.tls_client_key,
    }
    command = [Path(sys.executable).with_name("tokenmill"), "run", *for_tokenmill]
    return subprocess.Popen([*command, "--cluster", cluster.scheduler_address], env=variables)


def ended_jobs(cluster: SLURMCluster) -> list[str]:
    """The names of those that Slurm no longer lists. Dask takes no notice of a job that has reached its walltime."""
    jobs = {name: job for name, job in dict(cluster.workers).items() if name in cluster.worker_spec}
    queue = subprocess.run(["squeue", "--me", "--noheader", "--format=%i"], capture_output=True, text=True)
    if queue.returncode:  # the controller is busy, or restarting
        return []
    return [name for name, job in jobs.items() if job.job_id and job.job_id not in queue.stdout.split()]


with start_cluster() as cluster, start_build(cluster) as build:
    try:
        has_had_workers, replaced = False, 0
        while build.poll() is None:
            for name in ended_jobs(cluster):
                replaced += 1
                if replaced > options.jobs and not has_had_workers:
                    sys.exit(f"{replaced} jobs have ended, and no worker has connected. Their logs are in {LOGS}.")
                cluster.worker_spec.update(cluster.new_worker_spec())  # first, so that it gets another name
                del cluster.worker_spec[name]
            cluster.scale(jobs=options.jobs)
            with suppress(subprocess.TimeoutExpired):
                build.wait(POLL_SECONDS)
            has_had_workers |= any(event["action"] == "add-worker" for _, event in cluster.scheduler.get_events("all"))
    except KeyboardInterrupt:  # the build has had it too
        build.wait()
    finally:
        build.terminate()
sys.exit(build.returncode)
