"""What published recipes need: python -m tests.benchmarks.recipes CORPUS_DIR PUBLIC_DIR --peers PYTHON [--only NAME]...

PUBLIC_DIR is the folder of TOKENMILL_TEST_DATA.
"""

import argparse
import json
import shutil
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import fasttext
import numpy as np
import pycld2
from huggingface_hub import hf_hub_download

import tokenmill
from tests.benchmarks import make_corpus
from tests.benchmarks.curation import datatrove_step
from tests.benchmarks.inputs import made
from tests.benchmarks.jobs import END, GPT2, IDS, PEERS, run_jobs
from tests.benchmarks.measuring import cpu_seconds, report, take_turns
from tests.benchmarks.web_text import pages_like, real_pages, warc_files
from tests.operators.fasttext.trained import lid, train
from tests.support.running import COMMAND
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.folder import map_file
from tokenmill.operators.base import Context
from tokenmill.operators.fasttext.classifier import Classifier
from tokenmill.operators.fasttext.file import read_model
from tokenmill.operators.kinds import OPERATORS

DCLM = Path(__file__).parents[2] / "examples/dclm.yaml"
RULE_SETS = ["gopher_repetition", "gopher_quality", "fineweb"]
HANDBOOK = "debian-handbook", "doc/*/html/{}/*.html"
LANGUAGES = {
    "German": ("deu_Latn", "de-DE", HANDBOOK, 100),
    "Russian": ("rus_Cyrl", "ru-RU", HANDBOOK, 100),
    "Chinese": ("cmn_Hani", "zh-CN", HANDBOOK, 10),
    "French": ("fra_Latn", "fr-FR", HANDBOOK, None),
    "Spanish": ("spa_Latn", "es-ES", HANDBOOK, None),
    "Arabic": ("arb_Arab", "ar-MA", HANDBOOK, None),
    "Japanese": ("jpn_Jpan", "ja-JP", HANDBOOK, None),
    "Hindi": ("hin_Deva", "hi", ("libreoffice-help-hi", "libreoffice/help/{}/**/*.html"), None),
}
"""FineWeb-2's code, the locale, the Debian package with its pages, and the target for speed."""


def bigram_model(bench, options):
    """Of DCLM's shape: 100 dimensions and two million buckets. It tells web pages from manuals."""

    def make(folder):
        kinds = {"hq": islice(pages_like(real_pages(options.public)), 4000), "cc": bench.inputs.texts()[:4000]}
        texts = zip(*([(label, " ".join(text.split())) for text in some] for label, some in kinds.items()), strict=True)
        examples = (one for pair in texts for one in pair)
        train(folder / "quality.bin", examples, wordNgrams=2, dim=100, bucket=2_000_000, epoch=3)

    return made(bench.inputs.corpus / "bigrams", make) / "quality.bin"


def classifiers(bench, options):
    """By the processor's time, without opening the model. Every round starts with an empty cache of words."""
    web = list(islice(pages_like(real_pages(options.public)), 40_000))
    corpora = {"manuals": bench.inputs.texts(), "web text": web}
    for name, path, target in (("lid.176.ftz", lid(), 10), ("a bigram model", bigram_model(bench, options), 3)):
        library = fasttext.load_model(str(path))
        for kind, strings in corpora.items():
            texts, lines = Texts.of(strings), [text.replace("\n", " ") for text in strings]
            found, expected, mine, theirs = [], [], [], []
            for _ in range(bench.repeats):
                classifier = Classifier(read_model(np.frombuffer(map_file(str(path)), np.uint8)))
                list(classifier.probabilities(Texts.of(["opens it"])))
                mine.append(cpu_seconds(partial(found.extend, classifier.probabilities(texts))))
                theirs.append(cpu_seconds(partial(expected.extend, map(library.predict, [lines]))))
            best = np.concatenate(found)[: len(lines)].max(axis=1)
            np.testing.assert_allclose(best, np.ravel(expected[0][1]), atol=2e-5, rtol=0)
            ours, peer = (len(texts.values) / 1e6 / median(seconds) for seconds in (mine, theirs))
            report(f"{name} on {kind}, on one core", "the fastText library", ours, peer, "MB/s", ours / peer, target)


def _pages_in(options, locale, package, pattern):
    """Those of over 200 characters that CLD2 finds to be at least half in the language."""
    share, _ = make_corpus.unpack(package, options.corpus / "packages")
    for path in sorted(share.glob(pattern.format(locale))):
        (text,) = make_corpus.html(make_corpus.read(path))
        text = "\n".join(line for line in map(str.strip, text.splitlines()) if line)
        shares = pycld2.detect("".join(filter(str.isprintable, text.replace("\n", " "))))[2]
        if len(text) > 200 and any(code[:2] == locale[:2] and percent >= 50 for _, code, percent, _ in shares):
            yield text


def _verdicts(entry, texts):
    measured = entry.rules.columns_of([texts], entry.splitter)
    bounds = [(measured[rule.column], rule) for rule in entry.rules.rules()]
    return np.all([values >= rule.min if rule.max is None else values <= rule.max for values, rule in bounds], axis=0)


def languages(bench, options):
    """Each of the three rule sets is given every page, under FineWeb-2's settings."""
    folder, context = options.public / "data/languages", Context(str(Path.cwd()), 0, ("text",))
    books = {kind: OPERATORS[kind](languages=str(folder)).resolve(context)._book for kind in RULE_SETS}
    for language, (code, locale, source, target) in LANGUAGES.items():
        pages = list(_pages_in(options, locale, *source))
        (path := bench.folder / "pages.json").write_text(json.dumps(pages))
        texts, alike, mine, theirs = Texts.of(pages), {}, 0, 0
        for kind, book in books.items():
            judge = partial(_verdicts, book.entries[code], texts)
            peer = datatrove_step(bench, path, kind, folder / f"{code}.yml")
            alike[kind] = 100 * float(np.mean(judge() == peer["results"]))
            mine, theirs = mine + median(cpu_seconds(judge) for _ in range(9)), theirs + peer["seconds"]
        print(language, alike, file=sys.stderr)
        job = f"of {len(pages)} {language} pages, those that the least alike rule set decides as datatrove does"
        report(job, None, min(alike.values()), None, "%", None, 90)
        if target:
            ours, peer = (len(texts.values) / 1e6 / seconds for seconds in (mine, theirs))
            report(f"{language} rules, on one core", "datatrove", ours, peer, "MB/s", ours / peer, target)


def dclm(bench, options):
    """datatrove is timed on a sample, and its time without start-up is scaled to the whole."""
    pages = {"whole": (options.pages, 20), "sample": (options.pages // 10, 2), "tiny": (4, 2)}
    crawls = {name: warc_files(options.corpus, options.public, *size) for name, size in pages.items()}
    recipe, quality = shutil.copy(DCLM, bench.folder), bigram_model(bench, options)
    (domains := bench.folder / "domains.txt").write_text("".join(f"site{50 * n + 7}.com\n" for n in range(100_000)))
    files = {"process.0.domains": domains, "process.1.model": lid(), "process.6.model": quality}
    settings = [*(f"{key}={path}" for key, path in files.items()), f"tokenizer={{pretrained: {GPT2}}}"]

    def ours(name):
        sets = (word for setting in [*settings, f"sources={crawls[name]}"] for word in ("--set", setting))
        return bench.side(bench.output(name), COMMAND, "run", recipe, "--output", bench.output(name), *sets)

    def theirs(name):
        output, script = bench.output("datatrove", name), PEERS / "by_datatrove_dclm.py"
        tokenizer = hf_hub_download(GPT2, "tokenizer.json")
        return bench.side(output, bench.peers, script, crawls[name], output, tokenizer, *files.values())

    def check():
        kept = sum(int((ids == END).sum()) for ids in IDS["datatrove"](bench.output("datatrove", "sample")))
        records = tokenmill.open(bench.output("sample")).manifest.ledger.records
        print(records, "and datatrove keeps", kept, file=sys.stderr)
        assert abs(records.kept - kept) < 0.1 * kept

    ours("sample")()
    extraction = bench.side(bench.output("none"), sys.executable, PEERS / "extraction.py", crawls["whole"])
    sides = {"ours": ours("whole"), "extraction": extraction, "sample": theirs("sample"), "tiny": theirs("tiny")}
    mine, alone, sample, start = (cost.seconds for cost in take_turns(sides, bench.repeats, check).values())
    scaled, job = start + 10 * (sample - start), f"DCLM's recipe on {options.pages:,} pages in WARC files"
    report(job, "datatrove, scaled from a tenth", mine, scaled, "s", scaled / mine, 10)
    report(job, "extraction alone", mine, alone, "s", mine / alone, 2, most=True)


JOBS = {job.__name__: job for job in (classifiers, languages, dclm)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=20_000)
    run_jobs(parser, JOBS)


if __name__ == "__main__":
    main()
