"""`messages`: conversations in TRL's conversational types, as Parquet files with a card.

It reads the release twice. The first pass refuses what the trainer would learn wrongly, and finds the columns' types.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from io import BytesIO
from itertools import islice, takewhile
from typing import Any

import msgspec

from tokenmill.core.display import plural, some
from tokenmill.core.errors import InputError, require
from tokenmill.core.storage.arrays import unpack
from tokenmill.fields.chat.encoding import added_tokens
from tokenmill.fields.chat.messages import (
    ASSISTANT,
    CALLS,
    WEIGHT,
    Conversation,
    Message,
    count_unprompted,
    parsed,
    with_function,
)
from tokenmill.fields.chat.reading import VARIABLES
from tokenmill.fields.sandbox import to_json
from tokenmill.loaders.epoch import phases_of
from tokenmill.loaders.shards import Shards
from tokenmill.releases.exports.base import Export
from tokenmill.releases.exports.documents import plan_of
from tokenmill.releases.exports.hub import write_dataset
from tokenmill.releases.exports.portions import Portion
from tokenmill.releases.exports.trainers import (
    DatasetType,
    dataset_type,
    fields_by_source,
    refuse_unless_forced,
    verdicts_of,
)
from tokenmill.shards.formats import MESSAGES, MESSAGES_FILE
from tokenmill.shards.formats.base import values_of
from tokenmill.shards.index import carried_in
from tokenmill.shards.manifest import Shard
from tokenmill.tokenizers.export import DEFINITION

Row = dict[str, Any]

_ROWS_IN_GROUP = 1000
_decode = msgspec.json.Decoder(dict[str, Conversation]).decode
_MEANINGS = {
    "messages": "the conversation",
    "prompt": "the messages that are to be answered",
    "completion": "the answer",
    "chosen": "the better answer",
    "rejected": "the worse answer",
    "label": "whether the answer is a good one",
    "tools": "the tools that the assistant may call, as JSON",
    VARIABLES: "more variables for the chat template",
}
_NO_PROMPT, _UNTRAINED, _SPELT = "no prompt", "untrained", "spelt"


def write(export: Export) -> None:
    require("parquet", "pyarrow", purpose="The format messages")
    kind = _checked_type(export)
    flaws, types, is_plain = Counter[str](), defaultdict[str, set[type]](set), True
    for shards in export.splits.values():
        for row in _rows(kind, shards, flaws):
            for key in (key for key, value in row.items() if value not in (None, {})):
                types[key].add(type(row[key]))
            lists = (value for key, value in row.items() if key in _MEANINGS and isinstance(value, list))
            is_plain = is_plain and all(message.keys() == {"role", "content"} for one in lists for message in one)
    _answer_for(flaws, export, kind)
    if not types:
        raise InputError(f"No record is left that {kind.trainer} could take. Export it as hf.")
    schema = _schema(types, is_plain)
    losses = {keys.get("loss") for keys in fields_by_source(export.manifest, kind.chats[0])}
    setting = "assistant_only_loss=True, " * (kind.whole == "messages" and losses != {"all"})
    config = f"{kind.trainer.replace('Trainer', 'Config')}({setting}max_length=None)"
    advice = f"TRL's `{kind.trainer}` takes it as it is."
    if kind.whole != "prompt":
        advice += f" With `{config}` it learns whole answers, and cuts no record."
    if setting:
        advice += " That needs a chat template which TRL knows, or one with `{% generation %}` tags."
    portions = [Portion(split, split) for split in export.splits]
    write_dataset(export, portions, lambda one: _tables(kind, schema, export.splits[one.split]), _MEANINGS, [advice])
    export.usage.append(f"trl.{kind.trainer}" + f", with trl.{config}" * (kind.whole != "prompt"))


def _checked_type(export: Export) -> DatasetType:
    manifest = export.manifest
    chats = [name for name, keys in manifest.recipe["fields"].items() if keys.get("kind") == "chat"]
    if not chats:
        raise InputError("This dataset has no chat field, so it has no messages. Export it with --format hf.")
    if any(MESSAGES not in shards.split.shards[0].files for shards in export.splits.values()):
        raise InputError(
            f"Release {manifest.release} was built by an earlier tokenmill, which stored no messages. Build it again "
            "with `tokenmill run`, and export the new release."
        )
    if (kind := dataset_type(manifest)) is None:
        raise InputError(
            f"Nothing tells which of the chat fields {some(chats)} has the better answer. Name one chosen and the "
            "other rejected, or export their ids with --format hf."
        )
    if others := [name for name in manifest.recipe["fields"] if name not in (*kind.chats, kind.label)]:
        cause = f"{kind.trainer} has no use for {some(others)}, so messages leaves that out."
        refuse_unless_forced(export, cause, "Export it with --format hf, which keeps every field")
    if len({source for phase in phases_of(manifest) for source in phase.weights}) > 1:
        cause = "The sources' weights are of rows, and messages has each conversation once."
        refuse_unless_forced(export, cause, "Size the sources with `take`, export the mixed rows with --format hf")
    return kind


def _answer_for(flaws: Counter[str], export: Export, kind: DatasetType) -> None:
    """Refuse the flaws that would change what is learnt, unless the export is forced."""
    if count := flaws[_UNTRAINED]:
        cause = f"{count:,} of the records have an answer that is not to be trained, and {kind.trainer} would train it."
        as_ids = kind.trainer == "SFTTrainer"
        refuse_unless_forced(
            export, cause, "Export the masks with --format hf" if as_ids else "Drop them with a filter"
        )
    if count := flaws[_NO_PROMPT]:
        cause = f"{count:,} of the records have no prompt that their answers share, so messages leaves them out."
        refuse_unless_forced(export, cause, "Drop them with a filter")
    if count := flaws[_SPELT]:
        cause = f"A special token is spelt out in {plural(count, 'record')}. In TRL it could forge a turn."
        refuse_unless_forced(export, cause, "Remove it with `replace`, set the field's parse_special if it is meant")


def _rows(kind: DatasetType, shards: Shards, flaws: Counter[str]) -> Iterator[Row]:
    """A split's records, in the order of their files."""
    fields = fields_by_source(shards.manifest, kind.chats[0])
    special = _special_tokens(shards, kind.chats[0])
    for shard in shards.split.shards:
        labels = _labels(kind.label, shards, shard) if kind.label else {}
        # Only a trainer that generates has a use for other columns: it hands them to its reward functions.
        carried = carried_in(unpack(shards.checked(shard.origins)) if kind.whole == "prompt" else {})
        for number, line in enumerate(BytesIO(shards.checked(shard.files[MESSAGES][MESSAGES_FILE]))):
            sides = list(map(_decode(line).__getitem__, kind.chats))
            lists = [list(map(_for_templates, side.messages)) for side in sides]
            if kind.whole:
                row, loss = {kind.whole: lists[0]}, fields[shard.source].get("loss")
                answers = [one for one in lists[0] if one["role"] == ASSISTANT]
                if loss not in ("all", False):
                    has_earlier = count_unprompted(lists[0]) > 0 or (loss == "last" and len(answers) > 1)
                    flaws[_UNTRAINED] += has_earlier or _has_untrained(answers)
            elif start := _end_of_prompt(lists := list(map(_to_last_answer, lists))):
                row = {"prompt": lists[0][:start]} | {
                    key: one[start:] for key, one in zip(kind.answers, lists, strict=True)
                }
                flaws[_UNTRAINED] += any(_has_untrained(one[start:]) for one in lists)
            if not (kind.whole or start) or any(side.having([]) != sides[0].having([]) for side in sides):
                flaws[_NO_PROMPT] += 1
                continue
            documents = {"documents": sides[0].documents} if sides[0].documents else {}
            beside = {"tools": sides[0].tools and to_json(sides[0].tools), VARIABLES: sides[0].variables | documents}
            flaws[_SPELT] += not fields[shard.source].get("parse_special") and bool(special.search(line))
            others = {key: value for key, value in carried(number).items() if key not in _MEANINGS}
            yield row | beside | {"label": labels.get(number)} | others


def _special_tokens(shards: Shards, field: str) -> re.Pattern[bytes]:
    """Finds them in JSON."""
    files = shards.manifest.tokenizers[shards.manifest.field_tokenizers[field]].files
    tokens = [token.content for token in added_tokens(bytes(shards.checked(files[DEFINITION]))) if token.special]
    return re.compile(b"|".join(re.escape(msgspec.json.encode(token)[1:-1]) for token in tokens) or b"(?!)")


def _labels(field: str, shards: Shards, shard: Shard) -> dict[int, bool]:
    """By each record's number in its shard."""
    verdicts, ids = verdicts_of(shards.manifest, field), values_of(shards.whole(shard)[field]).tolist()
    assert verdicts is not None
    return {record: verdicts[id] for record, id in zip(plan_of(shards, shard).document.tolist(), ids, strict=True)}


def _for_templates(message: Message) -> Message:
    """A template would quote arguments that are a JSON string once more."""
    calls = [with_function(call, arguments=parsed(call["function"]["arguments"])) for call in message.get(CALLS, ())]
    return message | {CALLS: calls} if calls else message


def _has_untrained(messages: list[Message]) -> bool:
    return any(WEIGHT in message for message in messages)


def _to_last_answer(messages: list[Message]) -> list[Message]:
    """What follows the last answer that is trained teaches nothing."""
    answers = [at for at, one in enumerate(messages) if one["role"] == ASSISTANT and WEIGHT not in one]
    return messages[: answers[-1] + 1] if answers else []


def _end_of_prompt(lists: list[list[Message]]) -> int:
    """How many messages all the lists share, before one of the assistant's in each. 0 if there are none."""
    shared = takewhile(lambda same: same.count(same[0]) == len(same), zip(*(one[:-1] for one in lists), strict=False))
    count = sum(1 for _ in shared)
    return count if all(one and one[count]["role"] == ASSISTANT for one in lists) else 0


def _schema(types: Mapping[str, set[type]], is_plain: bool) -> Any:
    """In a struct, every message and call would have the keys of all. So only plain messages are structs.

    A carried column is JSON, unless its values are all of one simple type.
    """
    import pyarrow as pa

    message = pa.struct({"role": pa.string(), "content": pa.string()}) if is_plain else pa.json_()
    others = {"label": pa.bool_(), "tools": pa.string(), VARIABLES: pa.json_()}
    simple: dict[tuple[type, ...], Any] = {(str,): pa.string(), (bool,): pa.bool_(), (float,): pa.float64()}
    own = {name: others.get(name, pa.list_(message)) for name in _MEANINGS if name in types}
    return pa.schema(own | {name: simple.get(tuple(types[name]), pa.json_()) for name in types if name not in own})


def _tables(kind: DatasetType, schema: Any, shards: Shards) -> Iterator[Any]:
    import pyarrow as pa

    def column(values: list[Any], type: Any) -> Any:
        if type == pa.json_():
            return pa.array(list(map(to_json, values)), type)
        if type == pa.list_(pa.json_()):
            return pa.array([list(map(to_json, messages)) for messages in values]).cast(type)
        return pa.array(values, type)

    rows = _rows(kind, shards, Counter())
    while group := list(islice(rows, _ROWS_IN_GROUP)):
        yield pa.table([column([row.get(field.name) for row in group], field.type) for field in schema], schema=schema)
