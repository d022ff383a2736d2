"""The report, as people see it in Chromium."""

import pytest

from tests.support.browser import chromium_page
from tests.support.building import build, write_jsonl, write_recipe
from tests.support.curating import prose, records
from tests.support.projects import LAYOUTS, project, sentences
from tests.support.running import tokenmill

pytestmark = pytest.mark.services

FIRST, LAST = "שלום", "עולם"
LEFT_EDGE = """(element, word) => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = document.createRange();
    while (texts.nextNode() && !texts.currentNode.data.includes(word));
    const at = texts.currentNode.data.indexOf(word);
    range.setStart(texts.currentNode, at);
    range.setEnd(texts.currentNode, at + word.length);
    return range.getBoundingClientRect().left;
}"""


def reads_right_to_left(element):
    return element.evaluate(LEFT_EDGE, FIRST) > element.evaluate(LEFT_EDGE, LAST)


def test_the_page_on_a_phone(tmp_path):
    write_jsonl(tmp_path / "hebrew.jsonl", [f"{FIRST} Linux {LAST}"])
    sources = [{"path": "hebrew.jsonl", "weight": 1}, {"path": "raw", "weight": 2}]
    build(tmp_path, project(tmp_path, records=500, sources=sources, layout=LAYOUTS["buckets"]))
    with chromium_page(viewport={"width": 390, "height": 800}) as page:
        page.goto((tmp_path / "out/report.html").as_uri())
        page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
        too_wide = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length"
        assert page.locator("html, .scroll, pre").evaluate_all(too_wide) == 0
        assert page.locator("#lengths svg:visible text").first.bounding_box()["height"] >= 11
        assert "The median document has" in page.inner_text("#lengths")
        assert reads_right_to_left(page.locator("#rows pre").first)


@pytest.mark.parametrize("width", [390, 1100])
def test_the_funnel_and_its_rules_fit_the_page(tmp_path, width):
    texts = [*map(prose, range(9)), prose(1), "short", "of the " * 99, "1 2 3 " * 30 + prose(2), prose(30) + "\nmenu"]
    build(tmp_path, records(tmp_path, texts, ["gopher_repetition", "gopher_quality", "c4", "near_dedup"]))
    with chromium_page(viewport={"width": width, "height": 800}) as page:
        page.goto((tmp_path / "out/report.html").as_uri())
        assert page.locator("#funnel table").is_visible()
        assert page.evaluate("document.documentElement.scrollHeight") < 2000
        rule = page.locator(".fold", has_text="gopher_short_doc: 1 dropped")
        assert not rule.is_visible()
        page.locator("#gopher-quality > summary").click()
        assert not rule.locator("pre.dropped").is_visible()
        rule.locator("summary").click()
        assert (rule.locator("pre.dropped").inner_text(), rule.locator("svg:visible").count()) == ("short", 1)
        for side in ("Width", "Height"):
            hidden = f"all => Math.max(...all.map(one => one.scroll{side} - one.client{side}))"
            assert page.locator(".scroll").evaluate_all(hidden) <= 1
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_rows_artifact_is_readable_text_in_both_of_prefects_uis(tmp_path, prefect_server, version):
    text = f'<img src="/fetched.png"> **bold**\n{FIRST} Linux {LAST}\n' + " ".join(sentences(20))
    write_jsonl(tmp_path / "raw/a.jsonl", [text])
    write_recipe(tmp_path, project(tmp_path, files=0, output="中文语料", layout=LAYOUTS["records"]))
    tokenmill("run", "recipe.yaml", cwd=tmp_path)
    artifacts = prefect_server.artifacts(prefect_server.flow_runs(limit=1)[0]["id"])
    (rows,) = [artifact for key, artifact in artifacts.items() if key.endswith("-rows")]
    assert "中文语料" in rows["description"]
    with chromium_page(viewport={"width": 1400, "height": 900}) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        prefect_server.visit(page, f"artifacts/artifact/{rows['id']}", version)
        sample = page.locator("blockquote").first
        assert '<img src="/fetched.png"> **bold**\n' in sample.inner_text()
        assert sample.evaluate("one => one.scrollWidth") < 1400
        assert reads_right_to_left(sample)
        assert not [url for url in asked if "fetched" in url]
