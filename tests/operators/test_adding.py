"""A new operator is one module and one line."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.building import write_jsonl, write_recipe
from tests.support.projects import dropped_in, project
from tests.support.running import environment
from tests.test_docs import ROOT, blocks


def test_the_operator_on_the_architecture_page_runs(tmp_path):
    package = tmp_path / "copy/tokenmill"
    for folder, place in (("src/tokenmill", package), ("flows", package / "flows"), ("tasks", package / "tasks")):
        shutil.copytree(ROOT / folder, place)
    (module,) = (code for language, code in blocks(ROOT / "docs/architecture.md") if language == "python")
    (package / "operators/digits.py").write_text(module)
    kinds = package / "operators/kinds.py"
    kinds.write_text(kinds.read_text().replace("KINDS = (\n", 'KINDS = (\n    "digits",\n'))

    write_jsonl(tmp_path / "raw/a.jsonl", ["room 12", "1234 x"])
    write_recipe(tmp_path, project(tmp_path, files=0, process=[{"kind": "digits", "max": 0.5}]))
    code = "from tests.support.building import build; build('.', 'recipe.yaml')"
    paths = environment(PYTHONPATH=f"{package.parent}:{ROOT}")
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=paths, check=True)
    assert dropped_in(tmp_path / "out") == [{"file": "raw/a.jsonl", "line": 2, "reason": "digits", "value": 0.666667}]
    assert "digits" in Path(tmp_path, "out/report.html").read_text()
