"""`fasttext`: gives each record a fastText classifier's probability for one label, or else its likeliest label."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, FiniteFloat, model_validator

from tokenmill.core.ragged import Texts
from tokenmill.core.settings import Location, as_list, check_bounds
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import SCORE, VALUE, Batch, Columns, Rule
from tokenmill.operators.fasttext.model import FoundModel

LIKELIEST, PROBABILITIES = ".likeliest", ".probabilities"
"""The positions of each record's three likeliest labels among the model's, and their probabilities."""
_ASKED, _IS_WANTED = ".asked", ".is_wanted"
_KEPT_LABELS = 3

Label = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]


class Predict(Operator):
    """Runs the model. What the operators make of its columns is cheap, so their keys can change at no cost."""

    version = 1

    found: FoundModel
    asked: int | None = None
    """The position of a label whose probability is wanted, however unlikely it is."""

    def keyed(self) -> dict[str, Any]:
        return {"version": self.version, "model": self.found.digest, "asked": self.asked}

    def key(self) -> str:
        return repr(self.keyed())

    def writes(self) -> list[str]:
        return [LIKELIEST, PROBABILITIES, _ASKED]

    def compute(self, batch: Batch) -> Columns:
        count = min(_KEPT_LABELS, len(self.found.labels))
        likeliest, probabilities = np.zeros((len(batch), count), np.int32), np.zeros((len(batch), count))
        asked, start = np.zeros(len(batch)), 0
        for block in self.found.classifier().probabilities(batch.text):
            rows = slice(start, start := start + len(block))
            asked[rows] = block[:, self.asked or 0]
            for rank in range(count):
                # Of labels that are equally likely, the library gives the last.
                likeliest[rows, rank] = best = block.shape[1] - 1 - block[:, ::-1].argmax(axis=1)
                probabilities[rows, rank] = block[np.arange(len(block)), best]
                block[np.arange(len(block)), best] = -1
        return {LIKELIEST: likeliest, PROBABILITIES: probabilities, _ASKED: asked}


class FastText(Operator):
    model_config = ConfigDict(serialize_by_alias=True)

    version = 1
    stage = "select"
    cheap = True
    thresholds = frozenset({"min", "max"})

    kind: Literal["fasttext"] = "fasttext"
    model: Location
    label: Label | None = None
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    wanted: Annotated[
        tuple[Label, ...] | None, BeforeValidator(lambda one: one and as_list(one)), Field(alias="in")
    ] = None
    _predict: Predict | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        check_bounds(self.min, self.max)
        if self.wanted == ():
            raise ValueError("`in` is empty, which would drop everything")
        if self.label and self.wanted:
            raise ValueError("it has both label and in. Keep `label` for its probability, or `in` for the likeliest")
        return self

    def resolve(self, context: Context) -> Self:
        resolved, found = self.model_copy(), FoundModel.at(self.model, context.base)
        for label in self.wanted or ():
            found.position_of(label)
        resolved._predict = Predict(found=found, asked=found.position_of(self.label) if self.label else None)
        return resolved

    @property
    def _found(self) -> FoundModel:
        assert self._predict is not None
        return self._predict.found

    def contents(self) -> dict[str, str]:
        return {self._found.file.name: self._found.digest}

    def keyed(self) -> dict[str, Any]:
        return {"version": self.version, "model": self._found.digest, "label": self.label, "in": self.wanted}

    def helpers(self) -> list[Operator]:
        return [self._predict] if self._predict else []

    def reads(self) -> list[str]:
        return [_ASKED] if self.label else [LIKELIEST, PROBABILITIES]

    def writes(self) -> list[str]:
        return [VALUE] if self.label else [VALUE, SCORE, _IS_WANTED]

    def compute(self, batch: Batch) -> Columns:
        if self.label:
            return {VALUE: batch[_ASKED]}
        best = batch[LIKELIEST][:, 0]
        return {
            VALUE: Texts.of(self._found.labels).take(best),
            SCORE: batch[PROBABILITIES][:, 0],
            _IS_WANTED: np.isin(best, list(map(self._found.position_of, self.wanted or ()))),
        }

    def rules(self) -> list[Rule]:
        is_bounded = (self.min, self.max) != (None, None)
        rules = [Rule(_IS_WANTED, min=1, shows_value=False)] if self.wanted else []
        if is_bounded:
            rules.append(Rule(VALUE if self.label else SCORE, self.min, self.max, name="score" if self.wanted else ""))
        return rules
