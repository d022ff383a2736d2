"""Writes the small corpus that the README and the guides use, made from Python's own documentation and source.

    python examples/sample_data.py [FOLDER]

FOLDER is raw/ by default. It needs nothing but Python.
"""

import ast
import gzip
import html
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

LIBRARY = Path(os.__file__).parent
MODULES = sorted(LIBRARY.glob("*.py"))
FOOTER = "Was this page useful to you? Then write to the editors of this site, at docs@owlmail.org."
BROKEN = "<h1>Not found</h1>"


def paragraphs(text: str) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n") if paragraph.strip()]


def docstrings() -> Iterator[tuple[str, str]]:
    """The name and the description of each module, and of its public classes and functions."""
    for path in MODULES:
        module = ast.parse(path.read_bytes())
        for node in (module, *module.body):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
                name = path.stem if isinstance(node, ast.Module) else f"{path.stem}.{node.name}"
                if "_" not in (part[0] for part in name.split(".")):
                    yield name, "\n".join(paragraphs(text))


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")


def warc_record(url: str, date: str, status: str, page: str) -> bytes:
    response = f"HTTP/1.1 {status}\r\nContent-Type: text/html; charset=utf-8\r\n\r\n{page}".encode()
    header = (
        f"WARC/1.1\r\nWARC-Type: response\r\nWARC-Target-URI: {url}\r\nWARC-Date: {date}T00:00:00Z\r\n"
        f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(response)}\r\n\r\n"
    )
    return gzip.compress(header.encode() + response + b"\r\n\r\n", mtime=0)


def write_crawl(path: Path, date: str, pages: dict[str, str]) -> None:
    """Each page has a menu and a footer, and the last is an error page."""
    records = []
    for url, text in pages.items():
        article = "".join(f"<p>{html.escape(line)}</p>" for line in [*text.splitlines(), FOOTER])
        page = f'<html><body><nav><a href="/">Home</a></nav><article>{article}</article></body></html>'
        records.append(warc_record(url, date, "200 OK", page))
    records.append(warc_record("https://docs.example.org/gone", date, "404 Not Found", BROKEN))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(records))


def main(folder: Path) -> None:
    described = dict(docstrings())
    pages = {f"https://docs.example.org/{name}": "\n".join(paragraphs(text)) for name, text in topics.items()}
    pages |= {f"https://api.example.net/{name}": text for name, text in described.items()}
    listed = list(pages.items())
    for number in range(4):
        write_jsonl(folder / f"web/{number}.jsonl", ({"text": text, "url": url} for url, text in listed[number::4]))

    (folder / "code").mkdir(exist_ok=True)
    for path in MODULES:
        (folder / "code" / path.name).write_bytes(path.read_bytes())

    write_crawl(folder / "crawl/2026-01/pages.warc.gz", "2026-01-15", dict(listed[: len(listed) * 2 // 3]))
    write_crawl(folder / "crawl/2026-02/pages.warc.gz", "2026-02-15", dict(listed[::2]))
    write_jsonl(folder / "benchmark.jsonl", ({"question": text[:300]} for _, text in listed[::25]))

    turns = ((f"What is `{name}` for?", text[:2000]) for name, text in described.items())
    chats = ([{"role": "user", "content": asked}, {"role": "assistant", "content": said}] for asked, said in turns)
    write_jsonl(folder / "chats.jsonl", ({"messages": messages} for messages in chats))
    print(f"Wrote web/, code/, crawl/, chats.jsonl and benchmark.jsonl to {folder}/")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "raw"))
