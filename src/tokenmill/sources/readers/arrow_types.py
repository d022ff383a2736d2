"""Arrow's values as JSON would have them, and what HF datasets says about them in a file's schema."""

import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

import msgspec
import numpy as np

from tokenmill.core.settings import Spelt
from tokenmill.sources.readers.cells import decode_value

Parse: TypeAlias = Callable[[Any], Any]


def is_json(kind: Any) -> bool:
    """HF datasets stores values of mixed shapes, such as tools and their arguments, as text of this type."""
    return getattr(kind, "extension_name", None) == "arrow.json"


def class_names(schema: Any, column: str) -> tuple[str, ...] | None:
    """The names that a column's integers stand for, if it is a ClassLabel or a list of them."""
    with suppress(KeyError, TypeError, msgspec.DecodeError):
        feature = msgspec.json.decode(schema.metadata[b"huggingface"])["info"]["features"]
        for key in [column] if column in feature else column.split("."):
            feature = feature[key]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if feature["_type"] == "ClassLabel":
            return tuple(map(str, feature["names"]))
    return None


def with_times_as_integers(array: Any) -> Any:
    """Python's types hold neither nanoseconds nor every year, so times are taken as counts, for `parser_of`."""
    plain = _without_times(array.type)
    return array if plain == array.type else array.cast(plain)


def _is_time(kind: Any) -> bool:
    import pyarrow as pa

    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def _without_times(kind: Any) -> Any:
    import pyarrow as pa

    if _is_time(kind):
        return pa.int64() if kind.bit_width == 64 else pa.int32()
    members = [kind.field(at) for at in range(kind.num_fields)]
    plain = [member.with_type(_without_times(member.type)) for member in members]
    if plain == members or pa.types.is_union(kind):
        return kind
    if pa.types.is_map(kind):
        return pa.map_(*(member.type for member in plain[0].type))
    return pa.struct(plain) if pa.types.is_struct(kind) else pa.large_list(plain[0])


def parser_of(kind: Any, as_json: bool) -> Parse | None:
    """What makes a Python value of this type into the one that is meant, if they can differ. A null stays one.

    A struct has every key that any record has. So a value that is taken `as_json` loses its structs' nulls.
    """
    parse = _parser_of_values(kind, as_json)
    return parse and (lambda value: None if value is None else parse(value))


def _parser_of_values(kind: Any, as_json: bool) -> Parse | None:
    import pyarrow as pa

    if is_json(kind):
        return _parse_json
    if _is_time(kind):
        return partial(_time_as_text, kind)
    if pa.types.is_floating(kind) and kind.bit_width < 64:
        return partial(_shortest, np.dtype(f"f{kind.byte_width}").type)
    if pa.types.is_decimal(kind):
        return _exact
    if pa.types.is_map(kind):
        parse_key, parse_item = (parser_of(one, as_json) or _same for one in (kind.key_type, kind.item_type))
        return lambda entries: {str(parse_key(key)): parse_item(item) for key, item in entries.items()}
    if pa.types.is_struct(kind):
        parsers = {member.name: parse for member in kind if (parse := parser_of(member.type, as_json))}
        return partial(_parse_struct, parsers, as_json) if parsers or as_json else None
    if kind.num_fields == 1 and (parse_each := parser_of(kind.field(0).type, as_json)):
        return lambda items: list(map(parse_each, items))
    return None


def _same(value: Any) -> Any:
    return value


def _parse_struct(parsers: dict[str, Parse], without_nulls: bool, value: dict[str, Any]) -> dict[str, Any]:
    kept = ((name, item) for name, item in value.items() if item is not None or not without_nulls)
    return {name: parsers[name](item) if name in parsers else item for name, item in kept}


def _parse_json(text: str) -> object:
    try:
        return decode_value(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _shortest(narrow: type[np.floating], value: float) -> float:
    """The float32 that stands for 0.7 is 0.699999988 as a double. It is read as the 0.7 that was written."""
    return float(str(narrow(value))) if math.isfinite(value) else value


def _exact(value: Decimal) -> Spelt:
    return Spelt(format(value, "f"))


def _time_as_text(kind: Any, count: int) -> str:
    """ISO 8601. numpy writes the times that Python cannot hold, in UTC."""
    import pyarrow as pa

    unit: Any = getattr(kind, "unit", "D" if pa.types.is_date32(kind) else "ms")
    if unit != "ns" or not count % 1000:
        with suppress(OverflowError):
            value = pa.scalar(count, kind) if unit != "ns" else _in_microseconds(kind, count // 1000)
            return str(msgspec.to_builtins(value.as_py()))
    if pa.types.is_duration(kind):
        seconds = Decimal(abs(count)).scaleb(-3 * ("s", "ms", "us", "ns").index(unit))
        return f"{'-' if count < 0 else ''}PT{seconds:f}S"
    text = str(np.datetime64(count, unit))
    return text.partition("T")[2] if pa.types.is_time(kind) else text + ("Z" if getattr(kind, "tz", None) else "")


def _in_microseconds(kind: Any, count: int) -> Any:
    import pyarrow as pa

    if pa.types.is_timestamp(kind):
        return pa.scalar(count, pa.timestamp("us", kind.tz))
    return pa.scalar(count, pa.time64("us") if pa.types.is_time(kind) else pa.duration("us"))
