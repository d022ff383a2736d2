"""What a crawl holds that is no page is in the ledger, and a source with nothing else is refused."""

import pytest

from tests.support.building import build
from tests.support.curating import page, response
from tests.support.projects import dropped_in, project, refusal

PAGE = page("The mill turns all night.").encode()
OTHERS = response(PAGE, status="404 Not Found") + response(b"GIF89a", "Content-Type: image/gif")


def test_each_is_counted_and_listed_and_none_is_a_bad_record(tmp_path):
    (tmp_path / "a.warc").write_bytes(OTHERS + response(PAGE))
    summary = build(tmp_path, project(tmp_path, files=0, sources=["a.warc"], layout={"kind": "records"}))
    assert summary["records"] == {"read": 3, "kept": 1, "dropped": {"http_status": 1, "not_html": 1}}
    assert [(one["line"], one["reason"], one["detail"]) for one in dropped_in(tmp_path / "out")] == [
        (1, "http_status", "the server answered 404"),
        (2, "not_html", "it is image/gif"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("a.jsonl", b"\n", ""),
        ("a.csv", b"text\n", ""),
        ("a.warc", OTHERS, "; 1 dropped as http_status; 1 dropped as not_html"),
    ],
    ids=range(3),
)
def test_a_source_with_no_record_is_refused_beside_one_that_has_some(tmp_path, name, content, why):
    (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path, project(tmp_path, files=1, sources=["raw", name]))
    assert message.startswith(f"{name}: no usable record{why}. ")
    assert "sources.1" in message
