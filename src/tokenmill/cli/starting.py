"""The commands that help with writing a recipe: init and schema."""

import json
import os
from argparse import Namespace
from pathlib import Path

from tokenmill.core.display import literal, plural
from tokenmill.core.errors import InputError

RECIPE = "recipe.yaml"


def init(arguments: Namespace) -> None:
    from tokenmill.stages.first_recipe import first_recipe

    if os.path.lexists(RECIPE):
        raise InputError(f"{RECIPE}: it is already here, and stays as it is. Move it, or run this in another folder.")
    text, found, looked_at, tried = first_recipe(arguments.files, arguments.output, arguments.format)
    with Path(RECIPE).open("x", encoding="utf-8") as file:
        file.write(text)
    print(f"Found {plural(found, 'file')}, and looked at {looked_at:,}.", end=" ")
    print(f"This recipe has read a sample of {plural(tried, 'record')}, and is now {RECIPE}:\n")
    print(*map(literal, text.splitlines()), sep="\n")
    print(f"\nCheck it, and then: tokenmill run {RECIPE}")


def schema(_: Namespace) -> None:
    from tokenmill.recipe.json_schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=1))
