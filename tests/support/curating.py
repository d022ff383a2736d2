"""Small corpora for the operators' tests, and what became of their records."""

import gzip
import json
import random

from tests.support.building import write_jsonl
from tests.support.projects import dropped_in, project

_WORDS = (
    "the miller and his daughter carried grain to market with some help from their neighbours, who have always thought "
    "that water would be cheaper than wind because every wheel of this valley turns slowly during autumn evenings"
)


def records(folder, texts, process, **keys):
    """A recipe for one file, whose rows are its records."""
    write_jsonl(folder / "raw/a.jsonl", texts)
    return project(folder, files=0, layout={"kind": "records"}, process=process, **keys)


def reasons(folder):
    return {entry["line"]: entry["reason"] for entry in dropped_in(folder / "out")}


def prose(seed, lines=8):
    """Lines of English words in any order, which every rule set keeps as they are."""
    rng = random.Random(seed)
    return "\n".join(" ".join(rng.sample(_WORDS.replace(",", "").split(), 14)).capitalize() + "." for _ in range(lines))


def web_records(public, name):
    with gzip.open(public / f"data/web/{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def page(text):
    """A web page whose main text this is."""
    paragraphs = "\n".join(f"<p>{paragraph}</p>" for paragraph in text.split("\n") if paragraph)
    around = '<nav><a href="/">Home</a></nav><script>track()</script>'
    body = f"<body>{around}<article>{paragraphs}</article></body>"
    return f"<!doctype html>\n<html><head><title>A</title></head>{body}</html>"


def warc_record(kind, block, url="https://mill.test/", fields=()):
    content = "application/http; msgtype=response" if kind == "response" else "text/plain"
    usual = {"WARC-Type": kind, "WARC-Target-URI": url, "WARC-Date": "2024-05-18T01:58:10Z", "Content-Type": content}
    fields = usual | dict(fields)
    lines = ["WARC/1.0", *(f"{name}: {value}" for name, value in fields.items()), f"Content-Length: {len(block)}"]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + block + b"\r\n\r\n"


def response(body, headers="Content-Type: text/html", status="200 OK", **keys):
    return warc_record("response", f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body, **keys)
