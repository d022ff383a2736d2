"""Every benchmark, one after another: python -m tests.benchmarks CORPUS_DIR --peers PYTHON

The corpus is made if it is missing. Rows are printed as they come, and `results.md` and `results.svg` are left in the
corpus's folder. Those of the ERNIE reader and of curation need the public files of TOKENMILL_TEST_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.results import chart, table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--peers", required=True, help="the Python that has datatrove")
    names = ["jobs", "encoding", "bpe", "reading", "exporting", "models", "chat", "compat"]
    parser.add_argument("--only", action="append", choices=[*names, "scale", "copies", "curation"])
    options = parser.parse_args()
    corpus = options.corpus
    if not (corpus / "corpus.json").exists():
        script = Path(__file__).with_name("make_corpus.py")
        subprocess.run([sys.executable, script, corpus, "--cache", corpus / "packages"], check=True)

    benchmarks = {"jobs": [corpus, "--peers", options.peers], "bpe": [corpus], "reading": [corpus], "models": [corpus]}
    benchmarks["chat"] = benchmarks["encoding"] = benchmarks["exporting"] = benchmarks["scale"] = [corpus]
    if public := os.environ.get("TOKENMILL_TEST_DATA"):
        benchmarks["compat"] = [Path(public, "data")]
        benchmarks["curation"] = benchmarks["copies"] = [corpus, public, "--peers", options.peers]
    rows = []
    for name, arguments in benchmarks.items():
        if name in (options.only or benchmarks):
            command = [sys.executable, "-m", f"{__package__}.{name}", *arguments]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                for line in process.stdout:
                    print(line, end="", flush=True)
                    rows += [json.loads(line)] if line.startswith('{"job"') else []
            if process.returncode:
                sys.exit(f"The benchmark {name} failed.")
    (corpus / "results.md").write_text(table(rows))
    (corpus / "results.svg").write_text(chart(rows))
    print(table(rows))


if __name__ == "__main__":
    main()
