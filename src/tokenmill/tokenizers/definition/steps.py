"""The steps of a `tokenizer.json` that come before its model, and above all those that put a space before a text."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from tokenmill.tokenizers.export import split_step

Step: TypeAlias = dict[str, Any]

_LISTS = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers"}


def steps_of(definition: Mapping[str, Any], stage: str) -> list[Step]:
    """The steps of the `normalizer` or the `pre_tokenizer`, out of any sequences."""
    if not (step := definition.get(stage)):
        return []
    if _LISTS[stage] not in step:
        return [step]
    return [one for inner in step[_LISTS[stage]] for one in steps_of({stage: inner}, stage)]


def every_step(definition: Mapping[str, Any]) -> list[Step]:
    return [step for stage in _LISTS for step in steps_of(definition, stage)]


def sequence(stage: str, steps: list[Step]) -> Step:
    return {"type": "Sequence", _LISTS[stage]: steps}


def prepends(step: Step) -> str:
    """When a step adds a space: `always`, which is after an added token too; only `first` in a text; or `never`."""
    if step.get("type") == "Metaspace":
        return str(step.get("prepend_scheme", "always")) if step.get("add_prefix_space", True) else "never"
    adds = step.get("type") == "Prepend" or (step.get("type") == "ByteLevel" and step.get("add_prefix_space"))
    return "always" if adds else "never"


def prepending(step: Step, when: str) -> Step:
    """A Metaspace or ByteLevel step that adds its space at other times."""
    if step["type"] == "ByteLevel":
        return step | {"add_prefix_space": when != "never"}
    return {key: value for key, value in step.items() if key != "add_prefix_space"} | {"prepend_scheme": when}


def without_added_space(definition: Mapping[str, Any]) -> dict[str, Any]:
    """The same tokenizer, but that it puts no space before a text."""
    normalizers = [step for step in steps_of(definition, "normalizer") if prepends(step) == "never"]
    splitters = []
    for step in steps_of(definition, "pre_tokenizer"):
        if step["type"] == "WhitespaceSplit":
            # As in T5, it deletes each word's space, and counts on a later step to put one back.
            normalizers += [_replace_step(r"\s+\z", ""), _replace_step(r"\s+", " ")]
            step = split_step(" ", "MergedWithNext")
        splitters.append(step if prepends(step) == "never" else prepending(step, "never"))
    stages = {"normalizer": normalizers, "pre_tokenizer": splitters}
    return {**definition, **{stage: sequence(stage, steps) if steps else None for stage, steps in stages.items()}}


def _replace_step(pattern: str, content: str) -> Step:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
