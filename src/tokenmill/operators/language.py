"""`language`: keeps records by the share of their text that is in a language, as CLD2 finds it.

One step finds each record's three main languages, and a second, which is cheap, picks out those that are wanted.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field

from tokenmill.core.blocks import Section, Table
from tokenmill.core.display import share
from tokenmill.core.errors import InputError, nearest, require
from tokenmill.core.ragged import Array
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Threshold
from tokenmill.engine.step import Step
from tokenmill.operators.base import Operation, Operator, joined_texts
from tokenmill.operators.distribution import distribution
from tokenmill.operators.funnel import GIVEN, Passage

_ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "sr-ME": "sr", "nb": "no"}
"""Where CLD2 has an old code, or divides a language. It takes Bokmål for Norwegian."""
_CODE_BYTES = 8
_MOST_SHOWN = 12
_MAINLY = "mainly "


def _codes(value: object) -> object:
    """Keys that a program has read with PyYAML have false for `no`, which is Norwegian's code."""
    listed = value if isinstance(value, list | tuple) else [value]
    return ["no" if code is False else code.lower() if isinstance(code, str) else code for code in listed]


class Language(Operator):
    model_config = ConfigDict(serialize_by_alias=True)

    version = 1
    libraries = ("pycld2",)
    thresholds = frozenset({"min"})

    kind: Literal["language"] = "language"
    wanted: Annotated[tuple[str, ...], BeforeValidator(_codes), Field(alias="in", min_length=1)]
    min: float = Field(0.5, gt=0, le=1)

    def resolve(self, base: str, seed: int) -> Self:
        require("language", "pycld2", purpose="The operator language")
        known = _known_languages()
        for code in self.wanted:
            if _ISO_CODES.get(code, code) not in known.values():
                name = nearest(code.partition("-")[0], [*known, *known.values()])
                hint = f"Did you mean {known.get(name, name)}?" if name else "Give one such as en or zh"
                raise InputError(f"{code!r} is not the ISO 639-1 code of a language that can be told. {hint}")
        return self

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        wanted = tuple(sorted({_ISO_CODES.get(code, code) for code in self.wanted}))
        for part in parts:
            about = part.about(use.name)
            found = steps.perform(FindLanguages(**about, libraries=self.libraries, texts=use.texts(part)))
            column = steps.perform(PickLanguages(**about, found=found, wanted=wanted))
            mask = Threshold(reason=use.name, phase=use.phase, column=column, min=self.min)
            yield part.with_columns({use.key: column, f"{use.key}/found": found}).with_mask(mask)

    def tally(self, use: Operation, parts: Iterable[Part]) -> Counter[str]:
        tally = Counter[str]()
        for part in parts:
            main = part.column(f"{use.key}/found", ArrayColumn).read(part.store)[Passage(use, part).reaching(), 0]
            codes, counts = np.unique(main, return_counts=True)
            tally.update({_MAINLY + _spelt(code): count for code, count in zip(codes, counts.tolist(), strict=True)})
        return tally

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        names = {code: name.title() for name, code in reversed(_known_languages().items())}
        counts = sorted((-count, key.removeprefix(_MAINLY)) for key, count in tally.items() if key.startswith(_MAINLY))
        rows = [(names.get(code, "Unknown"), code, -n, share(-n, tally[GIVEN])) for n, code in counts[:_MOST_SHOWN]]
        others = f"The {_MOST_SHOWN} commonest of {len(counts):,}." if len(counts) > _MOST_SHOWN else ""
        shares = distribution(use, parts, (self.min, None), f"The share of each text in {' or '.join(self.wanted)}")
        table = Table(["Main language", "code", "records", "share"], rows, others)
        return replace(
            shares, title=f"Language: {use.name}" if self.name else "Language", blocks=[table, *shares.blocks]
        )


def _known_languages() -> dict[str, str]:
    """The codes of those that CLD2 can tell, by name."""
    import pycld2

    named = ((name, code) for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES)
    return {name.lower(): _ISO_CODES.get(code, code) for name, code in named if not code.startswith("xx")}


def _number(code: str) -> int:
    return int.from_bytes(code.encode()[:_CODE_BYTES], "little")


def _spelt(number: int) -> str:
    return int(number).to_bytes(_CODE_BYTES, "little").rstrip(b"\0").decode()


class FindLanguages(Step[ArrayColumn]):
    """Its column has three codes for each record, as numbers. The file also has the `percents` of the text in each."""

    stage = "process"
    version = 1
    result = ArrayColumn

    texts: tuple[TextColumn, ...]

    def run(self, store: Store) -> ArrayColumn:
        import pycld2

        texts = joined_texts(self.texts, store)
        codes, percents = np.zeros((len(texts), 3), np.uint64), np.zeros((len(texts), 3), np.uint8)
        for record in range(len(texts)):
            text = texts.string(record)
            try:
                found = pycld2.detect(text, isPlainText=True, bestEffort=True)[2]
            except pycld2.error:  # it refuses control characters and noncharacters
                printable = "".join(character if character.isprintable() else " " for character in text)
                found = pycld2.detect(printable, isPlainText=True, bestEffort=True)[2]
            codes[record] = [_number(_ISO_CODES.get(code, code)) for _, code, _, _ in found]
            percents[record] = [percent for _, _, percent, _ in found]
        return ArrayColumn(file=store.keep_arrays(values=codes, percents=percents))

    def guess(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=self.unknown_file())


class PickLanguages(Step[ArrayColumn]):
    """The largest share of each record that is in one of the wanted languages."""

    stage = "select"
    version = 1
    result = ArrayColumn
    cheap = True

    found: ArrayColumn
    wanted: tuple[str, ...]

    def run(self, store: Store) -> ArrayColumn:
        found = store.read_arrays(self.found.file)
        each: list[Array] = [(found["percents"] * (found["values"] == _number(c))).sum(axis=1) for c in self.wanted]
        return ArrayColumn(file=store.keep_arrays(values=np.max(each, axis=0) / 100))

    def guess(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=self.unknown_file())
