"""The example of FineWeb's pipeline, from WARC to shards."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tests.support.building import build
from tests.support.curating import page, prose, reasons, response, web_records
from tests.support.projects import project, whole_release
from tests.support.running import in_process, result

EXAMPLE = Path(__file__).parents[2] / "examples/fineweb.yaml"
GERMAN = "Der Müller und seine Tochter brachten das Korn auf den Markt, weil die Nachbarn es kaufen wollten."


def crawl(folder, pages):
    """Save the example beside a WARC of these pages, by their addresses."""
    (folder / "crawl").mkdir()
    content = b"".join(gzip.compress(response(html.encode(), url=url)) for url, html in pages.items())
    (folder / "crawl/a.warc.gz").write_bytes(content)
    return Path(shutil.copy(EXAMPLE, folder))


@pytest.mark.slow
def test_each_step_has_its_page(tmp_path):
    texts = {
        "good": prose(0, 30),
        "casino": prose(1),
        "german": GERMAN,
        "repeats": "\n".join([prose(2, 1)] * 9),
        "short": prose(3, 2),
        "code": prose(4) + " if (x) { y(); }",
        "unfinished": prose(5).replace(".", ""),
        "copy": prose(0, 30) + " It was so.",
        "contact": prose(6) + "\nWrite to miller@mill.org if you have grain.\nPlease turn JavaScript on.",
    }
    recipe = crawl(tmp_path, {f"https://mill.test/{name}": page(text) for name, text in texts.items()})
    project(tmp_path, files=0)
    build(tmp_path, recipe, "tokenizer={path: bytes.json}", "output=out", "part_size=2000")
    assert list(reasons(tmp_path).values()) == [
        "blocked_url",
        "language",
        "gopher_repetition.dup_para_frac",
        "gopher_quality.gopher_short_doc",
        "c4.curly_bracket",
        "fineweb.line_punct_ratio",
        "near_dedup",
    ]
    documents = list(tokenmill.open(tmp_path / "out").documents())
    assert [(one["url"], one["text"]) for one in documents] == [
        ("https://mill.test/good", texts["good"]),
        ("https://mill.test/contact", prose(6) + "\nWrite to email@example.com if you have grain."),
    ]
    for line, name in enumerate(texts, 1):
        told = result(in_process("why", "out", f"a.warc.gz:{line}", "--json", cwd=tmp_path))
        assert (told["kept"], told["url"]) == (name in ("good", "contact"), f"https://mill.test/{name}")
    assert "url: https://mill.test/copy" in in_process("why", "out", "a.warc.gz:8", cwd=tmp_path).stdout


@pytest.mark.services
def test_as_it_stands_on_real_pages(prefect_server, tmp_path, public):
    pages = {f"https://news.test/{one['id']}": one["html"] for one in web_records(public, "articles-html")}
    recipe = crawl(tmp_path, pages)
    for path in (public / "data/warc").glob("*.warc.gz"):
        shutil.copy(path, tmp_path / "crawl")
    records = result(in_process("run", recipe, "--json"))["records"]
    assert result(in_process("preview", recipe, "--json"))["records"] == records
    assert records["kept"] >= 15 <= sum(records["dropped"].values())
    dataset = tokenmill.open(tmp_path / "data/fineweb")
    ids = [id for one in dataset.documents() for id in (*dataset.tokenizer.encode(one["text"]), 50256)]
    rows = (row["input_ids"][: row["length"]] for row in dataset)
    assert np.concatenate(list(rows)).tolist() == ids
    whole_release(tmp_path / "data/fineweb")
