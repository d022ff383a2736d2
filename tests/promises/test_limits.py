"""Input past a stated limit is refused by the real command, under a cap of 2 GiB."""

import resource

import pytest
import zstandard

from tests.support.building import write_recipe
from tests.support.projects import project
from tests.support.running import environment, tokenmill

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("prefect_server")]

CAP = 2 << 30


def refused(folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))

    # The cap is on address space, of which these libraries reserve some for every core.
    env = environment(MALLOC_ARENA_MAX=2, OPENBLAS_NUM_THREADS=1)
    done = tokenmill("run", "recipe.yaml", "--workers", 2, cwd=folder, env=env, preexec_fn=cap, status=2, timeout=90)
    assert not (folder / "out/manifest.json").exists()
    return done.stderr


@pytest.mark.parametrize(("name", "start"), [("a.jsonl", b'{"text": "'), ("a.json", b'["'), ("a.csv", b'text\n"')])
def test_a_file_that_expands_to_twice_the_cap_without_a_line_break(tmp_path, name, start):
    block = zstandard.compress(b"a" * (64 << 20))
    (tmp_path / f"{name}.zst").write_bytes(zstandard.compress(start) + block * (2 * CAP >> 26))
    write_recipe(tmp_path, project(tmp_path, files=0, sources=[f"{name}.zst"], clean={"bad_records": "skip"}))
    message = refused(tmp_path)
    assert f"{name}.zst:" in message
    assert "clean.max_record_size" in message


def test_json_nested_a_million_deep(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"text": "b", "x": ' + "[" * 10**6 + "]" * 10**6 + "}\n")
    write_recipe(tmp_path, project(tmp_path, files=0, sources=["a.jsonl"]))
    message = refused(tmp_path)
    assert "a.jsonl:2: " in message
    assert "256" in message


def test_a_recipe_whose_aliases_expand_to_a_billion_values(tmp_path):
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else 'x'] * 10)}]\n" for n in range(9)]
    (tmp_path / "recipe.yaml").write_text("".join(levels) + "output: out\nsources: *k8\n")
    assert "with its aliases expanded, a recipe may hold 100,000 values" in refused(tmp_path)
