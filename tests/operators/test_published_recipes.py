"""The published recipes in `examples/`, from WARC files to shards, with small stand-ins for their models."""

import gzip
import random
import shutil
from functools import partial
from pathlib import Path

import pytest

import tokenmill
from tests.operators.fasttext.trained import lid, train
from tests.support.building import build
from tests.support.curating import page, prose, reasons, response
from tests.support.projects import project

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
GERMAN = "Der Müller und seine Tochter brachten das Korn auf den Markt, weil die Nachbarn es kaufen wollten."


def run(folder, example, crawls, *overrides):
    """`crawls` has each crawl's texts by their hosts. Gives the documents, and the reasons of the others."""
    for name, texts in crawls.items():
        (folder / "crawl" / name).mkdir(parents=True)
        pages = (response(page(text).encode(), url=f"https://{host}.test/") for host, text in texts.items())
        (folder / "crawl" / name / "a.warc.gz").write_bytes(b"".join(map(gzip.compress, pages)))
    for name in ("lists", "models"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "lists/blocked.txt").write_text("casino.test\n")
    shutil.copy(lid(), folder / "models/lid.176.bin")
    project(folder, files=0)
    recipe = Path(shutil.copy(EXAMPLES / example, folder))
    build(folder, recipe, "tokenizer={path: bytes.json}", "output=out", *overrides)
    return list(tokenmill.open(folder / "out").documents()), list(reasons(folder).values())


def test_dclm(tmp_path):
    spam = " Buy now, for a cheap deal is a cheap deal."
    (tmp_path / "models").mkdir()
    labelled = [("hq", prose(n, 8)) if n % 2 else ("cc", prose(n, 8) + spam) for n in range(400)]
    train(
        tmp_path / "models/quality.bin",
        [(label, text.replace("\n", " ")) for label, text in labelled],
        epoch=150,
        lr=1,
        dim=8,
    )
    texts = {
        "good": prose(1001, 12),
        "www.casino": prose(1002),
        "german": GERMAN,
        "quoting": prose(1003, 12) + "\n" + prose(1001, 12),
        "spam": prose(1004, 8) + spam,
    }
    documents, dropped = run(tmp_path, "dclm.yaml", {"a": texts, "b": {"again": texts["good"]}})
    assert dropped == ["block.domain", "language", "quality", "near_dedup"]
    assert [one["text"].split() for one in documents] == [prose(1001, 12).split(), prose(1003, 12).split()]
    assert min(one["quality"] for one in documents) > 0.018112


def test_fineweb_edu(tmp_path):
    from tests.operators.models import tiny

    model = tiny.classifier(tmp_path / "edu", id2label={0: "LABEL_0"}, problem_type="regression")
    texts = {"good": prose(0, 30), "casino": prose(1), "german": GERMAN, "copy": prose(0, 30) + " It was so."}
    overrides = f"process.8.model={model}", "process.8.min=-1000"
    documents, dropped = run(tmp_path, "fineweb_edu.yaml", {"a": texts, "b": {"again": texts["good"]}}, *overrides)
    assert dropped == ["block.domain", "language", "near_dedup"]
    assert [(one["crawl"], one["url"]) for one in documents] == [
        ("a", "https://good.test/"),
        ("b", "https://again.test/"),
    ]
    assert documents[0]["edu"] == pytest.approx(documents[1]["edu"])


@pytest.mark.public_data
def test_fineweb_2(tmp_path, public):
    def text(words, seed):
        rng = random.Random(seed)
        return "\n".join(" ".join(rng.sample(words.split(), 12)).capitalize() + "." for _ in range(8))

    german = (
        GERMAN.strip(".").replace(",", "") + " mit von einem Wagen durch Felder über Brücken zwischen Dörfern fuhren"
    )
    dutch = "molenaar zijn dochter brachten het graan naar markt omdat buren wilden kopen met een wagen door velden"
    kinds = {"deu_Latn": partial(text, german), "nld_Latn": partial(text, dutch), "eng_Latn": prose}
    labelled = [(label, make(seed).replace("\n", " ")) for seed in range(50) for label, make in kinds.items()]
    (tmp_path / "models").mkdir()
    train(tmp_path / "models/glotlid.bin", labelled, dim=8, epoch=30)
    (tmp_path / "fineweb-2/configs").mkdir(parents=True)
    shutil.copy(public / "data/languages/deu_Latn.yml", tmp_path / "fineweb-2/configs")
    texts = {"good": text(german, 99), "english": prose(99), "dutch": text(dutch, 99), "copy": text(german, 99)}
    documents, dropped = run(tmp_path, "fineweb_2.yaml", {"a": texts})
    assert dropped == ["english", "gopher_repetition.no_rules", "near_dedup"]
    assert [(one["language"], one["near_dedup.copies"]) for one in documents] == [("deu_Latn", 2)]
