"""Tokenizers that are given, not trained."""

from tokenmill.errors import InputError
from tokenmill.recipe.tokenizers import FileSpec
from tokenmill.tokenizers import spm
from tokenmill.tokenizers.base import Files
from tokenmill.urls import resolve


def obtain(spec: FileSpec, base: str) -> Files:
    path = resolve(spec.path, base)
    try:
        with open(path, "rb") as file:
            return spm.adopt(file.read(), spec.eos)
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {error}") from None
