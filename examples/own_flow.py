"""tokenmill's tasks in a Prefect flow of your own, with a task of your own between them.

python examples/own_flow.py wiki.yaml
"""

import sys
from typing import Any

from prefect import flow, task

from tokenmill.tasks.bucket import bucket
from tokenmill.tasks.build import Part, open_build
from tokenmill.tasks.encode import encode
from tokenmill.tasks.load import cut, load
from tokenmill.tasks.process import process
from tokenmill.tasks.publish import publish
from tokenmill.tasks.report import report
from tokenmill.tasks.tokenizer import tokenizer
from tokenmill.tasks.window import window
from tokenmill.tasks.write import write


@task
def tidy(parts: list[Part]) -> list[Part]:
    """Strip each text of its outer spaces, and drop those that are all in capitals."""
    tidied = []
    for part in parts:
        texts = part.texts("text")
        stripped = part.with_texts("text", [text.strip() for text in texts])
        tidied.append(stripped.drop("shouting", [text.isupper() for text in texts]))
    return tidied


@flow
def prepare_tidily(recipe: str) -> dict[str, Any]:
    with open_build(recipe) as build:
        parts = process(build, load(build, cut(build)))
        parts = tidy(parts)
        parts = encode(build, parts, tokenizer(build, parts))
        parts = write(build, bucket(build, window(build, parts)))
        return report(build, publish(build, parts))


if __name__ == "__main__":
    print(prepare_tidily(sys.argv[1])["records"])
