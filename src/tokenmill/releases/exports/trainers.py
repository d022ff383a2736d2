"""Which of TRL's dataset types a release is, and so which trainer and which export it is for."""

from dataclasses import dataclass
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.releases.exports.base import Export
from tokenmill.shards.manifest import Manifest

_SIDES = (("chosen", "rejected"), ("preferred", "non_preferred"))
_VERDICTS = {"false": False, "true": True, "0": False, "1": True}


@dataclass(frozen=True)
class DatasetType:
    """`chats` are the fields that its conversations come from. The `label` says whether each answer is good."""

    trainer: str
    chats: tuple[str, ...]
    answers: tuple[str, ...] = ()
    """The columns for what follows `prompt`. With none, a conversation is `whole` in one column."""
    whole: str | None = None
    label: str | None = None


def fields_by_source(manifest: Manifest, name: str) -> list[dict[str, Any]]:
    """A field's keys, as each source has them."""
    shared = manifest.recipe["fields"][name]
    return [shared | source.get("fields", {}).get(name, {}) for source in manifest.recipe["sources"]]


def verdicts_of(manifest: Manifest, field: str) -> list[bool] | None:
    """For each id of a label, whether it stands for true. None if its names are anything but true and false."""
    if manifest.recipe["fields"][field].get("kind") != "label":
        return None
    names = [name.lower() for name in manifest.labels[field].names]
    return [_VERDICTS[name] for name in names] if names and set(names) <= _VERDICTS.keys() else None


def dataset_type(manifest: Manifest) -> DatasetType | None:
    """None if it has no chat field, or several that are no preference pair."""
    fields = manifest.recipe["fields"]
    chats = tuple(name for name, keys in fields.items() if keys.get("kind") == "chat")
    if len(chats) != 1:
        pair = _pair_among(manifest, chats)
        return pair and DatasetType("DPOTrainer", pair, ("chosen", "rejected"))
    losses = {keys.get("loss") for keys in fields_by_source(manifest, chats[0])}
    if len(labels := [name for name in manifest.labels if verdicts_of(manifest, name)]) == 1:
        return DatasetType("KTOTrainer", chats, ("completion",), label=labels[0])
    if losses == {"last"}:
        return DatasetType("SFTTrainer", chats, ("completion",))
    if losses == {False}:
        return DatasetType("GRPOTrainer", chats, whole="prompt")
    return DatasetType("SFTTrainer", chats, whole="messages")


def _pair_among(manifest: Manifest, names: tuple[str, ...]) -> tuple[str, str] | None:
    """The chosen field and the rejected one. Their own names tell, or else those of their columns."""
    fields = manifest.recipe["fields"]
    columns = [f"{fields[name].get('column')} {fields[name].get('columns')}" for name in names]
    for known_as in (names, columns):
        for good, bad in _SIDES:
            named = list(zip(names, map(str.lower, known_as), strict=True))
            chosen = [name for name, words in named if good in words and bad not in words]
            rejected = [name for name, words in named if bad in words]
            if len(chosen) == len(rejected) == 1:
                return chosen[0], rejected[0]
    return None


def refuse_as_ids(export: Export) -> None:
    """The trainers for preferences tokenize for themselves, and `SFTTrainer` would learn the bad answers too."""
    manifest, kind = export.manifest, dataset_type(export.manifest)
    if kind and kind.trainer != "SFTTrainer" and not _is_classification(manifest, kind):
        cause = f"These records are for TRL's {kind.trainer}, which takes messages and no ids."
        remedy = "Export them with --format messages"
    elif not (kind or manifest.layout.row_length) and _pair_among(manifest, tuple(manifest.field_tokenizers)):
        cause = "These preference pairs are for TRL's DPOTrainer, which takes text or messages, and no ids."
        remedy = "Build them with `documents: jsonl`, or as chat fields for --format messages"
    else:
        return
    refuse_unless_forced(export, cause, remedy)


def refuse_unless_forced(export: Export, cause: str, remedy: str) -> None:
    if not export.force:
        raise InputError(f"{cause} {remedy}, or pass --force.")
    export.notes.append(cause)


def _is_classification(manifest: Manifest, kind: DatasetType) -> bool:
    """The classes 0 and 1 of whole conversations may be meant for a classifier, which does take ids."""
    if kind.label is None or not manifest.labels[kind.label].integers:
        return False
    return all(keys.get("loss") != "last" for keys in fields_by_source(manifest, kind.chats[0]))
