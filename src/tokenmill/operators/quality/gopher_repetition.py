"""`gopher_repetition`: drops texts that repeat their own paragraphs, lines or n-grams (Rae et al. 2021, table A1)."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.quality.fineweb2 import Published
from tokenmill.operators.quality.rule_set import Limit, QualityRule, RuleSet, Share
from tokenmill.operators.quality.splitters import ENGLISH, Splitter

_BY_LINES = ("dup_para_frac", "dup_para_char_frac", "dup_line_frac", "dup_line_char_frac")
_TOP = ((2, 0.2), (3, 0.18), (4, 0.16))
_REPEATED = ((5, 0.15), (6, 0.14), (7, 0.13), (8, 0.12), (9, 0.11), (10, 0.1))


def _as_pairs(value: object) -> object:
    return list(value.items()) if isinstance(value, dict) else () if value is None else value


BySize = Annotated[tuple[tuple[Annotated[int, Field(ge=1, le=100)], Limit], ...], BeforeValidator(_as_pairs)]
"""A threshold for each n, as pairs or as a mapping."""


class GopherRepetition(RuleSet):
    version = 2
    thresholds = frozenset({*_BY_LINES, "top_n_grams", "dup_n_grams"})
    fineweb2 = Published(
        ("dup_line_frac", "top_n_grams", "dup_n_grams"),
        {"dup_para_frac": None, "dup_para_char_frac": None, "dup_line_char_frac": None},
    )

    kind: Literal["gopher_repetition"] = "gopher_repetition"
    dup_para_frac: Share = 0.3
    dup_para_char_frac: Share = 0.2
    dup_line_frac: Share = 0.3
    dup_line_char_frac: Share = 0.2
    top_n_grams: BySize = _TOP
    dup_n_grams: BySize = _REPEATED

    def all_rules(self) -> list[QualityRule]:
        limits = [(key, key, getattr(self, key)) for key in _BY_LINES]
        limits += [(f"top_{n}_gram", "top_n_grams", limit) for n, limit in self.top_n_grams]
        limits += [(f"duplicated_{n}_n_grams", "dup_n_grams", limit) for n, limit in self.dup_n_grams]
        rules = (QualityRule(f".{name}", name=name, setting=key, max=limit) for name, key, limit in limits)
        return [QualityRule(".empty", name="empty", min=1), *rules]

    def measured(self) -> list[str]:
        longest, repeated = self._sizes
        grams = [*(f"top_{n}_gram" for n in range(1, longest + 1)), *(f"duplicated_{n}_n_grams" for n in repeated)]
        return [f".{name}" for name in ("empty", *_BY_LINES, *grams)]

    @property
    def _sizes(self) -> tuple[int, list[int]]:
        """The usual sizes are measured even when they are turned off, so that turning them on repeats nothing."""
        return max(n for n, _ in (*_TOP, *self.top_n_grams)), sorted({n for n, _ in (*_REPEATED, *self.dup_n_grams)})

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"sizes": self._sizes}

    def measure(self, texts: Texts, splitter: Splitter = ENGLISH) -> dict[str, Array]:
        from tokenmill.operators.quality.repetition import measure_repetition

        return measure_repetition(texts, splitter, *self._sizes)
