"""What `pii` masks beyond the text of its fields: every other string of a record that can reach a release.

This comes after all the operators, so those still see a column such as `author` as its source has it.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.part import Part
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.fields.chat.messages import PIECES, REASONING, edited_strings
from tokenmill.fields.chat.rewriting import rewrite_within
from tokenmill.fields.composing import detail_of
from tokenmill.operators.columns import cells_of, name_in_part
from tokenmill.operators.rewrites.pii import Pii
from tokenmill.recipe.schema import Schema
from tokenmill.stages.parts import LoadedPart

_MESSAGE_TEXTS = ("content", REASONING, PIECES)
_WITH_AT_SIGN = re.compile(r"[^\s'\"@]*@[^\s'\"]*")


class Concealed(Frozen):
    """There is no `column` if nothing had to be masked."""

    column: TextColumn | None


class Conceal(Step[Concealed]):
    """Masks the strings in a column of JSON. In conversations it leaves those that the operator has masked itself."""

    stage = "process"
    version = 2
    result = Concealed
    cheap = True
    counted = False

    pii: Pii
    column: TextColumn
    has_conversations: bool
    is_json: bool = True
    """False for the plain texts that an operator has written."""

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"pii": self.pii.key()}

    def run(self, store: Store) -> Concealed:
        return Concealed(column=self._masked(store))

    def _masked(self, store: Store) -> TextColumn | None:
        if not self.is_json:
            return TextColumn.put(self.pii.rewrite_all(self.column.read(store))[0], store, bulk=False)
        column = self.column.read(store)
        if not (edits := dict(rewrite_within(column, object, self._edited, self.pii.rewrite_all))):
            return None
        cells = column.strings()
        for row, value in edits.items():
            cells[row] = msgspec.json.encode(value).decode()
        return TextColumn.put(Texts.of(cells), store)

    def _edited(self, value: Any, edit: Callable[[str], str]) -> Any:
        if not self.has_conversations:
            return edited_strings(value, edit)
        messages = [
            {key: item if key in _MESSAGE_TEXTS else edited_strings(item, edit) for key, item in message.items()}
            for message in value.get("messages", ())
        ]
        return edited_strings(value | {"messages": []}, edit) | {"messages": messages}


def conceal(run: StepRunner, part: LoadedPart, schema: Schema) -> LoadedPart:
    """The part with its carried columns masked, and the tools, names and documents of its conversations."""
    for operation in schema.operations:
        if isinstance(pii := operation.operator, Pii) and operation.covers(part):
            chats = [detail_of(name) for name in operation.columns if name in schema.chats]
            cells = [cells_of(column) for column, writers in schema.carried.items() if not writers]
            measured = [name_in_part(*writer) for writers in schema.carried.values() for writer in writers]
            for name in (*cells, *measured, *chats):
                if isinstance(column := part.columns.get(name), TextColumn):
                    form = {"has_conversations": name in chats, "is_json": name not in measured}
                    step = Conceal(**part.about("pii"), pii=pii, column=column, **form)
                    part = part.with_columns({name: run.cached(step).column or column})
    return part


def masking_of(schema: Schema, part: Part) -> tuple[Pii, ...]:
    """The `pii` operators that apply to a part."""
    return tuple(one.operator for one in schema.operations if isinstance(one.operator, Pii) and one.covers(part))


def concealed_message(message: str, masking: Sequence[Pii]) -> str:
    """A bad record's message quotes only the start of a value, so it may hold just a piece of an address."""
    for pii in masking:
        message = pii.rewrite(message)
        if "email" in pii.kinds:
            message = _WITH_AT_SIGN.sub("…", message)
    return message
