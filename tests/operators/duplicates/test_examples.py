"""What the report shows of near copies."""

from dataclasses import replace

from tests.support.building import build_release, write_jsonl
from tests.support.curating import prose
from tests.support.projects import project
from tests.support.reporting import report
from tokenmill.report.report import Report

PAGE = prose(1, 20)


def test_a_near_copy_stands_beside_the_record_that_was_kept(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [prose(2), f"{PAGE} By anna@mill.org."])
    write_jsonl(tmp_path / "raw/b.jsonl", [f"{PAGE} By Ben.", prose(2)])
    made = report(tmp_path, project(tmp_path, files=0, part_size=2000, process=["near_dedup", "pii"]))
    headings, texts = zip(*made.sections["near-dedup"].blocks[-1].texts, strict=True)
    assert [heading.split(" ")[-1] for heading in headings] == [
        f"raw/{at}" for at in ("a.jsonl:2", "b.jsonl:1", "a.jsonl:1", "b.jsonl:2")
    ]
    assert headings[2:] == ("kept: raw/a.jsonl:1", "100% alike, dropped: raw/b.jsonl:2")
    assert texts[0].startswith(texts[1].removesuffix("Ben."))
    assert texts[1].endswith(" By Ben.")
    assert texts[2] == texts[3]
    assert "anna@" not in made.page + made.markdown


def test_a_copy_stands_alone_if_a_large_builds_sample_lacks_its_keeper(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [PAGE])
    write_jsonl(tmp_path / "raw/b.jsonl", [PAGE, prose(2)])
    build, release = build_release(tmp_path, project(tmp_path, files=0, part_size=2000, process=["near_dedup"]))
    sections = {one.key: one for one in Report.of(build, replace(release, sample=release.sample[1:])).sections}
    assert [heading for heading, _ in sections["near-dedup"].blocks[-1].texts] == ["dropped: raw/b.jsonl:1"]
