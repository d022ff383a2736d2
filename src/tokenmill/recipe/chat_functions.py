"""Chat fields whose messages a function of the user's own makes, from the whole record."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from pydantic import Field, InstanceOf

from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.ragged import Texts
from tokenmill.fields.chat.field import ChatField
from tokenmill.fields.chat.reading import ChatComposer
from tokenmill.operators.functions.calling import Call, WrongResult
from tokenmill.operators.functions.code import checked_name, find_code
from tokenmill.recipe.reading import RecipeFile


class _CallOnRecord(Call):
    """Its one text is the record's JSON."""

    given = "the record as its file has it"

    def argument(self, own: Sequence[dict[str, Any]], others: Sequence[dict[str, Any]]) -> dict[str, Any]:
        record = msgspec.json.decode(own[0]["record"])
        if isinstance(record, list):
            return {str(position): value for position, value in enumerate(record)}
        return record if isinstance(record, dict) else {"text": record}


def _as_messages(result: Any, texts: Mapping[str, str], cells: Mapping[str, Any]) -> bytes:
    if isinstance(result, list | tuple | Iterator):
        messages = list(result)
        try:
            return msgspec.json.encode(messages)
        except (TypeError, ValueError) as error:
            raise WrongResult(f"Messages hold only what JSON can: {error}.") from None
    raise WrongResult("A chat field's function returns a list of messages. To drop the record, return an empty one.")


class FunctionComposer(ChatComposer):
    """The `code`'s digest stands for the `call` in keys, since that has the paths of this machine."""

    code: str
    call: InstanceOf[Call] = Field(exclude=True)
    function: str = Field(exclude=True)

    def prepared(self, inputs: Sequence[Texts]) -> Sequence[Texts]:
        *beside, records = inputs
        if b"null" in records.rows():
            raise InputError("a function cannot read this format. Use JSON, Parquet, Arrow, CSV or plain text.")
        try:
            return [*beside, Texts.from_bytes(self.call.on({"record": records}, {}))]
        except RecordError as error:
            raise RecordError(error.row, f"{self.function} {error.cause}") from None


def function_composers(origin: RecipeFile) -> Iterator[tuple[str, FunctionComposer]]:
    """Each field that has a function, with its composer."""
    for name, field in origin.recipe.fields.items():
        if isinstance(field, ChatField) and field.function:
            base = origin.base_of(key := f"fields.{name}.function")
            try:
                code = find_code(checked_name(field.function), base)
            except (InputError, ValueError) as error:
                raise origin.error(key, str(error)) from None
            call = _CallOnRecord(code, base, None, b"{}", _as_messages)
            yield (
                name,
                FunctionComposer(**dict(field.composer(name)), code=code.digest, call=call, function=field.function),
            )
