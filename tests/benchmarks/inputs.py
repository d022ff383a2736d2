"""The benchmarks' inputs, made from `en.jsonl` and kept beside it."""

import hashlib
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import sentencepiece
import zstandard
from pyarrow import parquet

FILES_A_COPY = 10
FORMS = ("JSONL", "zstd JSONL", "Parquet")


def _turned(text, copy):
    """The text from one of its spaces round to the same space: the same words, in a document that is new."""
    at = text.find(" ", len(text) * copy // 10) if copy else 0
    return f"{text[at + 1 :]} {text[:at]}" if at > 0 else text


def require_corpus(corpus):
    """Make the corpus in this folder, unless it is there."""
    if not (corpus / "corpus.json").exists():
        script = Path(__file__).with_name("make_corpus.py")
        subprocess.run([sys.executable, script, corpus, "--cache", corpus / "packages"], check=True)


def made(path, make):
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        make(partial)
        partial.rename(path)
    return path


def first_files(source, count):
    """A folder with the first files of another."""

    def make(folder):
        for path in sorted(source.iterdir())[:count]:
            (folder / path.name).hardlink_to(path)

    return made(source.with_name(f"{source.name}-first-{count}"), make)


def bytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


class Inputs:
    """Each method gives a folder of files."""

    def __init__(self, corpus):
        self.corpus = Path(corpus).resolve()

    def texts(self):
        with (self.corpus / "en.jsonl").open(encoding="utf-8") as lines:
            return [json.loads(line)["text"] for line in lines]

    def _copies(self, copies):
        """For each file, its documents. None repeats."""
        texts, seen = self.texts(), set()
        if not copies:
            yield texts[:3]
        for copy in range(copies):
            for first in range(FILES_A_COPY):
                documents = []
                for text in texts[first::FILES_A_COPY]:
                    text = _turned(text, copy)
                    while (digest := hashlib.sha1(text.encode()).digest()) in seen:
                        text += f" {copy}"
                    seen.add(digest)
                    documents.append(text)
                yield documents

    def jsonl(self, copies):
        """`{"text": …}` lines, in ten files for each copy of the corpus. No copies is a tiny file."""

        def make(folder):
            for number, texts in enumerate(self._copies(copies)):
                lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
                (folder / f"{number:03}.jsonl").write_text("".join(lines), encoding="utf-8")

        return made(self.corpus / f"jsonl-{copies}x", make)

    def in_form(self, form, copies):
        """The files of `jsonl` in one of the `FORMS`. Parquet has Snappy, and groups of 1,000 rows."""
        source = self.jsonl(copies)

        def make(folder):
            for path in source.iterdir():
                if form == "Parquet":
                    table = pa.table({"text": [json.loads(line)["text"] for line in path.read_bytes().splitlines()]})
                    parquet.write_table(table, folder / f"{path.stem}.parquet", row_group_size=1000)
                else:
                    (folder / f"{path.name}.zst").write_bytes(zstandard.compress(path.read_bytes()))

        return source if form == "JSONL" else made(self.corpus / f"{form.split()[0].lower()}-{copies}x", make)

    def lists(self, copies):
        """The same as one file of `[text]` lines, which is what `prepare-data` reads."""

        def make(folder):
            with (folder / "train.txt").open("w", encoding="utf-8") as file:
                for texts in self._copies(copies):
                    file.writelines(json.dumps([text], ensure_ascii=False) + "\n" for text in texts)

        return made(self.corpus / f"lists-{copies}x", make)

    def lines(self, count):
        """One file of short, distinct lines."""

        def make(folder):
            words = " ".join(self.texts()[:2000]).split()
            with (folder / "lines.txt").open("w", encoding="utf-8") as file:
                starts = (number * 7 % (len(words) - 8) for number in range(count))
                file.writelines(f"{number} {' '.join(words[at : at + 6])}\n" for number, at in enumerate(starts))

        return made(self.corpus / f"lines-{count}", make)

    def conversations(self, count):
        """`{"messages": […]}` lines in ten files. On average one has 4.4 messages, and 1.9 kB of text."""

        def make(folder):
            # The manuals spell special tokens such as <filename>, which only tokenmill would keep as text.
            rng, text = random.Random(0), re.sub(r"<(?=[|\w]+>)", "< ", "\n".join(self.texts()))

            def message(role, longest):
                start = rng.randrange(len(text) - longest)
                return {"role": role, "content": text[start : start + rng.randrange(20, longest)].strip() or "Yes."}

            for number in range(min(FILES_A_COPY, count)):
                with (folder / f"{number:03}.jsonl").open("w", encoding="utf-8") as file:
                    for _ in range(number, count, FILES_A_COPY):
                        messages = [message("system", 300)] if rng.random() < 0.4 else []
                        for _ in range(rng.randint(1, 3)):
                            messages += message("user", 400), message("assistant", 1400)
                        file.write(json.dumps({"messages": messages}, ensure_ascii=False) + "\n")

        return made(self.corpus / f"conversations-{count}", make)

    def nested(self, copies):
        """The lines of `jsonl`, with each text at the path `page.body.text`."""

        def make(folder):
            for number, texts in enumerate(self._copies(copies)):
                records = ({"page": {"id": at, "body": {"text": text}}} for at, text in enumerate(texts))
                lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
                (folder / f"{number:03}.jsonl").write_text("".join(lines), encoding="utf-8")

        return made(self.corpus / f"nested-{copies}x", make)

    def unigram(self):
        """The file of a SentencePiece model, trained with the library's defaults."""

        def make(folder):
            lines = (line for text in self.texts()[:3000] for line in text.splitlines())
            train = sentencepiece.SentencePieceTrainer.train
            train(sentence_iterator=lines, model_prefix=str(folder / "unigram"), vocab_size=16000, minloglevel=2)

        return made(self.corpus / "unigram", make) / "unigram.model"
