"""docs/performance.md shows the stored figures, and a benchmark's run replaces only its own."""

import json
import shutil
from difflib import ndiff

from tests.benchmarks import page


def copy_of_page(folder):
    (folder / "images").mkdir()
    shutil.copy(page.DOCS / "performance.md", folder)
    return folder / shutil.copy(page.FIGURES, folder)


def test_the_page_is_what_the_stored_figures_give(tmp_path):
    page.write([], copy_of_page(tmp_path), tmp_path)
    for name in ("performance.md", "images/performance.svg"):
        assert (tmp_path / name).read_text() == (page.DOCS / name).read_text()


def test_a_run_replaces_its_own_rows_and_adds_no_internal_one(tmp_path):
    figures = copy_of_page(tmp_path)
    old = next(row for row in map(json.loads, figures.read_text().splitlines()) if row["peer"] == "rustbpe")
    new = old | {"peer": "rustbpe, scaled", "ours": 2.0, "theirs": 50.0, "ratio": 25.0}
    page.write([new, new | {"job": "an internal job"}], figures, tmp_path)
    before, after = ((docs / "performance.md").read_text().splitlines() for docs in (page.DOCS, tmp_path))
    gone, added = (line for line in ndiff(before, after) if line[0] in "+-")
    assert "| rustbpe |" in gone
    assert added.endswith("| rustbpe, scaled | 2 s | 50 s | 25× as fast |")
    assert "internal" not in figures.read_text()
