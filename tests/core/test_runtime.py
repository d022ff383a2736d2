import os

import pytest

from tokenmill.core.runtime import cores

V1 = "sys/fs/cgroup/cpu"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, 96),
        ("0::/", {"sys/fs/cgroup/cpu.max": "200000 100000"}, 2),
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, 96),
        ("0::/", {"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ("0::/", {"sys/fs/cgroup/cpu.max": "20000000 100000"}, 96),
        ("0::/a/b", {"sys/fs/cgroup/a/cpu.max": "250000 100000", "sys/fs/cgroup/a/b/cpu.max": "800000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/x", {f"{V1}/cpu.cfs_quota_us": "400000", f"{V1}/cpu.cfs_period_us": "100000"}, 4),
        ("4:cpuacct,cpu:/j", {f"{V1}/j/cpu.cfs_quota_us": "500000", f"{V1}/j/cpu.cfs_period_us": "100000"}, 5),
        ("4:cpu:/", {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100000"}, 96),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96), raising=False)
    for name, content in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert cores(tmp_path) == expected
