"""The commands that help with writing a recipe: init and schema."""

import json
import os
from argparse import Namespace
from pathlib import Path

from tokenmill.core.display import literal, plural
from tokenmill.core.errors import InputError
from tokenmill.core.storage.urls import redact

RECIPE = "recipe.yaml"


def init(arguments: Namespace) -> None:
    from tokenmill.recipe.drafting import draft
    from tokenmill.recipe.reading import read_recipe
    from tokenmill.sources import find_files
    from tokenmill.sources.digests import Digests
    from tokenmill.sources.glance import glance_at

    if os.path.lexists(RECIPE):
        raise InputError(f"{RECIPE}: it is already here, and stays as it is. Move it, or run this in another folder.")
    given = {"path": arguments.files} | ({"format": arguments.format} if arguments.format else {})
    (source,) = read_recipe({"output": arguments.output, "sources": [given]}, []).recipe.sources
    left_out = [os.path.abspath(arguments.output)]
    files = find_files(source, os.getcwd(), exclude=left_out, workers=1, digests=Digests(unchecked=True)).files
    first = next((file for file in files if file.size), files[0])
    paths = list(map(redact, arguments.files))
    text = draft(paths, arguments.output, first.name, glance_at(first, source), arguments.format)
    with Path(RECIPE).open("x", encoding="utf-8") as file:
        file.write(text)
    print(f"Found {plural(len(files), 'file')}, and looked at {literal(first.name)}. This is now {RECIPE}:\n")
    print(*map(literal, text.splitlines()), sep="\n")
    print(f"\nCheck it, and then: tokenmill run {RECIPE}")


def schema(_: Namespace) -> None:
    from tokenmill.recipe.json_schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=1))
