"""The commands in the docs run as they stand, and the links lead somewhere."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

import pytest

from tests.building import write_jsonl
from tests.corpora import sentences
from tests.running import in_process
from tokenmill.flows.cli import parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md"])
def test_a_page_runs_from_top_to_bottom(prefect_server, tmp_path, page):
    write_jsonl(tmp_path / "raw/a.jsonl", sentences(0, 400))
    (tmp_path / "wiki.yaml").write_text(dict(blocks(ROOT / "README.md"))["yaml"])
    for language, text in blocks(ROOT / page):
        if language == "python":
            with chdir(tmp_path):
                exec(text, {})
        for line in text.splitlines() if language == "sh" else ():
            assert in_process(*shlex.split(line)[1:], cwd=tmp_path).stdout
    assert (tmp_path / "data/wiki/report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_resolve(page):
    """Commands that need a service are run, on addresses of the test's own, in tests/services."""
    for language, text in blocks(page):
        for line in text.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("tokenmill "):
                assert parser().parse_args(shlex.split(line, comments=True)[1:]).function
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
