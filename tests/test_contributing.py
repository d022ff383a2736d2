"""The operator, the reader and the tokenizer of CONTRIBUTING.md work, when they are added as it says."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.building import write_recipe
from tests.support.projects import dropped_in
from tests.support.running import environment
from tests.test_docs import ROOT

pytestmark = pytest.mark.slow

SUBTITLES = "1\n00:01 --> 00:02\nroom 12\n\n2\n00:03 --> 00:04\n1234 x\n\n3\nno time\nat all\n"
BUILD = """
import tokenmill
from tests.support.building import build
build(".", "recipe.yaml")
dataset = tokenmill.open("out")
assert [row["text"].tolist() for row in dataset] == [list(b"room 12")]
assert dataset.tokenizer.decode(dataset[0]["text"]) == "room 12"
"""


def test_the_three_additions_build_a_dataset(tmp_path):
    package, page = tmp_path / "copy/tokenmill", (ROOT / "CONTRIBUTING.md").read_text()
    for folder, place in (("src/tokenmill", package), ("flows", package / "flows"), ("tasks", package / "tasks")):
        shutil.copytree(ROOT / folder, place)
    for name, code in re.findall(r"This one, `(\S+)`.*?```python\n(.*?)```", page, re.DOTALL):
        (package / name).write_text(code)
    for name, sign, line, added in re.findall(r"^--- (\S+)\n([ -])(.*\n)((?:\+.*\n)+)", page, re.MULTILINE):
        text = (package / name).read_text()
        assert text.count(line) == 1, line
        (package / name).write_text(text.replace(line, line * (sign == " ") + re.sub(r"(?m)^\+", "", added)))

    (tmp_path / "film.srt").write_text(SUBTITLES)
    process = ["digits", {"kind": "per_character", "column": "digits", "max": 0.5}]
    recipe = {"sources": "film.srt", "process": process, "tokenizer": {"kind": "bytewise"}}
    write_recipe(
        tmp_path, recipe | {"layout": {"kind": "records"}, "clean": {"bad_records": "skip", "max_bad_share": 1}}
    )
    subprocess.run(
        [sys.executable, "-c", BUILD], cwd=tmp_path, env=environment(PYTHONPATH=f"{package.parent}:{ROOT}"), check=True
    )
    assert [(entry["line"], entry["reason"]) for entry in dropped_in(tmp_path / "out")] == [
        (5, "per_character"),
        (9, "bad_record"),
    ]
    assert "Score: digits" in (tmp_path / "out/report.html").read_text()
