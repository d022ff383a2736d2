"""Label maps: names in code-point order, to which later names are only ever appended."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from tokenmill.core.display import some
from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.urls import redact
from tokenmill.shards.manifest import LabelMap

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,8}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)")
_SEPARATOR = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_TRUTH = {"false": Decimal(0), "true": Decimal(1)}
_MOST_LISTED_INTEGERS = 1 << 16


def is_integer(label: str) -> bool:
    """`7` is, and keeps its value. `007` and `7.0` are names."""
    return _INTEGER.fullmatch(label) is not None


def read_names(url: str) -> tuple[str, ...]:
    """A file of one name a line."""
    folder, _, name = url.rpartition("/")
    try:
        text = str(Folder.at(folder or "/").read(name), "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {redact(url)}: {error.strerror}. Check the path, or give a list.") from None
    except UnicodeDecodeError:
        raise InputError(f"{redact(url)} is not UTF-8. Save it as UTF-8.") from None
    return tuple(line.strip() for line in text.split("\n") if line.strip())


def fit_labels(seen: Iterable[str], pinned: LabelMap | None, class_names: Collection[tuple[str, ...]] = ()) -> LabelMap:
    """`class_names` are the distinct lists of names that the files give to their integers."""
    labels = set(seen)
    if class_names:
        return _named_by_files(labels, pinned, class_names)
    if groups := lookalikes(sorted(labels.union(() if pinned is None or pinned.integers else pinned.names))):
        spelt = some([" and ".join(map(repr, group)) for group in groups])
        raise InputError(
            f"the labels {spelt} may be one class in several spellings. If so, correct the files. "
            "If they are different classes, list them all in `names`."
        )
    if pinned is not None and not pinned.integers:
        return LabelMap(names=(*pinned.names, *sorted(labels.difference(pinned.names))))
    words = sorted(label for label in labels if not is_integer(label))
    if words and pinned is not None:
        raise InputError(
            f"the labels have been integers that keep their value, but now there is {words[0]!r}. "
            "Fix that record, or number all labels anew with --refit."
        )
    if words:
        return LabelMap(names=tuple(sorted(labels)))
    count = max(max(map(int, labels), default=-1) + 1, len(pinned.names) if pinned else 0)
    return LabelMap(names=tuple(map(str, range(count))) if count <= _MOST_LISTED_INTEGERS else (), integers=True)


def _named_by_files(labels: set[str], pinned: LabelMap | None, class_names: Collection[tuple[str, ...]]) -> LabelMap:
    """The integers keep their values. Another file may spell the names out."""
    names = max(class_names, key=len)
    has_names = pinned and not (pinned.integers and pinned.names == tuple(map(str, range(len(pinned.names)))))
    for other in (*class_names, *([pinned.names] if pinned and has_names else [])):
        if other != names[: len(other)]:
            raise InputError(
                f"the classes are numbered in two ways: {some(names)}; and {some(other)}. Save every file's labels "
                "in one order, or as text. If the last release has the other order, --refit numbers them anew."
            )
    if strangers := sorted(labels - {*names, *map(str, range(len(names)))}):
        raise InputError(f"{strangers[0]!r} is not among the classes that the files name. Correct it, or set `names`.")
    return LabelMap(names=names, integers=True)


def lookalikes(names: Sequence[str]) -> list[list[str]]:
    """The sets of names that are probably one value, such as `Not spam` and `not_spam`, or `1`, `01` and `1.0`."""
    groups = defaultdict(list)
    for name in names:
        plain = _SEPARATOR.sub(" ", unicodedata.normalize("NFKC", name).strip().casefold())
        groups[Decimal(plain) if _NUMBER.fullmatch(plain) else _TRUTH.get(plain, plain)].append(name)
    return [group for group in groups.values() if len(group) > 1]
