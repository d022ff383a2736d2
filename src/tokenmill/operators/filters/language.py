"""`language`: gives each record its main language, as CLD2 or a fastText model finds it.

It can keep those with enough text in some languages. A helper finds each record's three main languages. Picking out
the wanted ones is cheap, so changing them costs little.
"""

from collections import Counter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field

from tokenmill.core.blocks import Quoted, Section, Table
from tokenmill.core.display import share
from tokenmill.core.errors import InputError, nearest, require
from tokenmill.core.ragged import Texts
from tokenmill.core.settings import Location
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import SCORE, VALUE, Batch, Columns, Rule
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.fasttext.model import FoundModel
from tokenmill.operators.fasttext.operator import LIKELIEST, PROBABILITIES, Predict
from tokenmill.operators.sections import distribution

_CODES, _PERCENTS, _WANTED = ".codes", ".percents", ".wanted"
_USUAL_MIN = 0.5
_ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "sr-ME": "sr", "nb": "no"}
"""Where CLD2 has an old code, or divides a language. It takes Bokmål for Norwegian."""
_CODE_BYTES = 8
_LETTERS_IN_PROSE = 0.75
"""Of the characters of ordinary text that are no white space, more than this share are letters."""
_MOST_SHOWN = 12
_MAINLY = "mainly "


def _codes(value: object) -> object:
    """Keys that a program has read with PyYAML have false for `no`, which is Norwegian's code."""
    listed = value if isinstance(value, list | tuple) else [value]
    return ["no" if code is False else code.lower() if isinstance(code, str) else code for code in listed]


_Codes = Annotated[tuple[str, ...], BeforeValidator(_codes), Field(min_length=1)]


class Language(Operator):
    model_config = ConfigDict(serialize_by_alias=True)

    version = 3
    stage = "select"
    cheap = True
    thresholds = frozenset({"min"})

    kind: Literal["language"] = "language"
    wanted: Annotated[_Codes | None, Field(alias="in")] = None
    min: float | None = Field(None, gt=0, le=1)
    model: Location | None = None
    _found: FoundModel | None = None

    def resolve(self, context: Context) -> Self:
        if self.model:
            resolved = self.model_copy()
            resolved._found = FoundModel.at(self.model, context.base)
            for code in self.wanted or ():
                resolved._found.position_of(code)
            return resolved
        require("language", "pycld2", purpose="The operator language")
        known = _known_languages()
        for code in self.wanted or ():
            if _ISO_CODES.get(code, code) not in known.values():
                name = nearest(code.partition("-")[0], [*known, *known.values()])
                hint = f"Did you mean {known.get(name, name)}?" if name else "Give one such as en or zh"
                raise InputError(f"{code!r} is not the ISO 639-1 code of a language that can be told. {hint}")
        return self

    @property
    def _wanted_codes(self) -> list[str]:
        return sorted({_ISO_CODES.get(code, code) for code in self.wanted or ()})

    def contents(self) -> dict[str, str]:
        return {self._found.file.name: self._found.digest} if self._found else {}

    def keyed(self) -> dict[str, Any]:
        if self._found:
            return {"version": self.version, "wanted": self.wanted, "model": self._found.digest}
        return {"version": self.version, "wanted": self._wanted_codes}

    def helpers(self) -> list[Operator]:
        if self.model:
            return [Predict(found=self._found)] if self._found else []
        return [FindLanguages()]

    def reads(self) -> list[str]:
        return [LIKELIEST, PROBABILITIES] if self.model else [_CODES, _PERCENTS]

    def writes(self) -> list[str]:
        return [VALUE, SCORE, _WANTED]

    def compute(self, batch: Batch) -> Columns:
        """Each record's main language, its share of the text, and the share that is in any of the wanted ones."""
        if found := self._found:
            likeliest, probabilities = batch[LIKELIEST], batch[PROBABILITIES]
            is_wanted = np.isin(likeliest, list(map(found.position_of, self.wanted or ())))
            return {
                VALUE: Texts.of(found.labels).take(likeliest[:, 0]),
                SCORE: probabilities[:, 0],
                _WANTED: (probabilities * is_wanted).sum(axis=1),
            }
        codes, percents = batch[_CODES], batch[_PERCENTS]
        distinct, positions = np.unique(codes[:, 0], return_inverse=True)
        is_wanted = np.isin(codes, np.array(list(map(_number, self._wanted_codes)), np.uint64))
        return {
            VALUE: Texts.of(map(_spelt, distinct)).take(positions),
            SCORE: np.minimum((percents * (codes == codes[:, :1])).sum(axis=1), 100) / 100,
            _WANTED: np.minimum((percents * is_wanted).sum(axis=1), 100) / 100,
        }

    def rules(self) -> list[Rule]:
        if self.wanted:
            return [Rule(_WANTED, min=self.min or _USUAL_MIN)]
        return [Rule(SCORE, min=self.min)] if self.min else []

    def tally(self, passage: Passage) -> Tally:
        codes = passage.read(VALUE).take(passage.reaching()).strings()
        return Tally({_MAINLY + code: count for code, count in sorted(Counter(codes).items())})

    def section(self, evidence: Evidence) -> Section:
        names = {} if self.model else {code: name.title() for name, code in reversed(_known_languages().items())}
        counts = {key.removeprefix(_MAINLY): count for key, count in evidence.tally.items() if key.startswith(_MAINLY)}
        commonest = sorted(counts, key=lambda code: (-counts[code], code))[:_MOST_SHOWN]
        rows = [
            (
                names.get(code, "" if self.model else "Unknown"),
                Quoted(code),
                counts[code],
                share(counts[code], evidence.given),
            )
            for code in commonest
        ]
        others = f"The {_MOST_SHOWN} commonest of {len(counts):,}." if len(counts) > _MOST_SHOWN else ""
        table = Table(["Main language", "code", "records", "share"], rows, others)
        caption = f"The share of each text in {' or '.join(self.wanted or ['its main language'])}"
        shares = distribution(evidence, caption, column=_WANTED if self.wanted else SCORE)
        return Section(evidence.section_key, f"Language: {self.name}" if self.name else "Language", [table, *shares])


def _known_languages() -> dict[str, str]:
    """The codes of those that CLD2 can tell, by name."""
    import pycld2

    named = ((name, code) for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES)
    return {name.lower(): _ISO_CODES.get(code, code) for name, code in named if not code.startswith("xx")}


def find_languages(text: str) -> list[tuple[str, int]]:
    """The codes of a text's three main languages by CLD2, each with the percentage of its letters."""
    import pycld2

    try:
        found = pycld2.detect(text, isPlainText=True, bestEffort=True)[2]
    except pycld2.error:  # it refuses control characters and noncharacters
        printable = "".join(character if character.isprintable() else " " for character in text)
        found = pycld2.detect(printable, isPlainText=True, bestEffort=True)[2]
    return [(_ISO_CODES.get(code, code), percent) for _, code, percent, _ in found]


def _number(code: str) -> int:
    return int.from_bytes(code.encode()[:_CODE_BYTES], "little")


def _spelt(number: int) -> str:
    return int(number).to_bytes(_CODE_BYTES, "little").rstrip(b"\0").decode()


class FindLanguages(Operator):
    """Gives each record the codes of its three main languages, as numbers, and the percentage of its text in each.

    CLD2 looks only at letters. Digits and signs count with them as far as prose has such, and then as no language.
    """

    version = 2
    libraries = ("pycld2",)

    def writes(self) -> list[str]:
        return [_CODES, _PERCENTS]

    def compute(self, batch: Batch) -> Columns:
        from tokenmill.operators.filters.letters import count_letters

        codes, percents = np.zeros((len(batch), 3), np.uint64), np.zeros((len(batch), 3), np.uint8)
        for row in range(len(batch)):
            found = find_languages(batch.text.string(row))
            codes[row], percents[row] = [_number(code) for code, _ in found], [percent for _, percent in found]
        letters, others = count_letters(batch.text)
        in_words = np.minimum(letters / (_LETTERS_IN_PROSE * np.maximum(letters + others, 1)), 1)
        return {_CODES: codes, _PERCENTS: np.round(percents * in_words[:, None]).astype(np.uint8)}
