"""`c4`: removes lines that are not prose, and drops texts with code or few sentences (Raffel et al. 2020)."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.columns import CHANGED, TEXT, Batch, Columns
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.quality.by_language import LANGUAGE
from tokenmill.operators.quality.fineweb2 import Published
from tokenmill.operators.quality.rule_set import Limit, QualityRule, RuleSet
from tokenmill.operators.quality.splitters import Splitter
from tokenmill.operators.sections import edit_blocks, tally_changes

_Count = Annotated[int, Field(ge=0, lt=2**63, strict=True)] | None
_KEYS = (
    *("max_word_length", "remove_citations", "filter_no_terminal_punct", "min_words_per_line", "filter_lorem_ipsum"),
    *("filter_javascript", "filter_curly_bracket", "filter_policy"),
)
"""Those that say what becomes of a line."""


class C4(RuleSet):
    version = 2
    thresholds = frozenset({"min_num_sentences"})
    fineweb2 = Published((), dict.fromkeys([*_KEYS, "min_num_sentences"]))
    """It does without these rules."""

    kind: Literal["c4"] = "c4"
    max_word_length: _Count = 1000
    remove_citations: bool | None = True
    filter_no_terminal_punct: bool | None = True
    min_words_per_line: _Count = 3
    filter_lorem_ipsum: bool | None = True
    filter_javascript: bool | None = True
    filter_curly_bracket: bool | None = True
    filter_policy: bool | None = True
    min_num_sentences: Limit = 5

    def all_rules(self) -> list[QualityRule]:
        return [
            QualityRule(".lorem_ipsum", name="lorem_ipsum", max=0 if self.filter_lorem_ipsum else None),
            QualityRule(".curly_bracket", name="curly_bracket", max=0 if self.filter_curly_bracket else None),
            QualityRule(
                ".sentences",
                name="too_few_sentences",
                setting="min_num_sentences",
                min=self.min_num_sentences,
                needs_english=True,
            ),
        ]

    def writes(self) -> list[str]:
        return [*super().writes(), TEXT, CHANGED]

    def compute(self, batch: Batch) -> Columns:
        if self._book is None:
            return super().compute(batch)
        kept = self._book.rewritten(batch.fields, batch[LANGUAGE])
        return {TEXT: kept, CHANGED: _changed(batch.fields, kept)}

    def rewritten(self, fields: Sequence[Texts], splitter: Splitter) -> Sequence[Texts]:
        if all(getattr(self, key) is None for key in _KEYS):
            return fields
        return cast("Sequence[Texts]", self.columns_of(fields, splitter)[TEXT])

    def columns_of(self, fields: Sequence[Texts], splitter: Splitter) -> Columns:
        """The rules go line by line, so the fields apart give what they would give joined."""
        from tokenmill.operators.quality import lines

        phrases = {
            lines.LOREM_IPSUM: self.filter_lorem_ipsum,
            lines.JAVASCRIPT: self.filter_javascript,
            lines.CURLY_BRACKET: self.filter_curly_bracket,
            lines.POLICY: self.filter_policy,
        }
        rules = lines.LineRules(
            longest_word=sys.maxsize if self.max_word_length is None else self.max_word_length,
            fewest_words=self.min_words_per_line or 0,
            remove_citations=bool(self.remove_citations),
            needs_end=bool(self.filter_no_terminal_punct),
            phrases=sum(bit for bit, is_on in phrases.items() if is_on),
            any_script=not splitter.is_english,
            is_unspaced=splitter.library is not None,
        )
        kept, sentences, spoilers = zip(*(lines.keep_lines(texts, rules) for texts in fields), strict=True)
        spoilt = spoilers[0]
        for later in spoilers[1:]:
            spoilt = np.where(spoilt, spoilt, later)
        return {
            TEXT: kept,
            CHANGED: _changed(fields, kept),
            ".lorem_ipsum": (spoilt == lines.LOREM_IPSUM).astype(np.uint8),
            ".curly_bracket": (spoilt == lines.CURLY_BRACKET).astype(np.uint8),
            ".sentences": np.sum(sentences, axis=0),
        }

    def tally(self, passage: Passage) -> Tally:
        return super().tally(passage) + tally_changes(passage)

    def section(self, evidence: Evidence) -> Section:
        rules = super().section(evidence)
        return replace(rules, blocks=[*rules.blocks, *edit_blocks(evidence)])


def _changed(fields: Sequence[Texts], kept: Sequence[Texts]) -> Array:
    """A text can also change and keep its length, where a lone CR becomes LF. That is not counted."""
    changed: Array = np.any([old.lengths != new.lengths for old, new in zip(fields, kept, strict=True)], axis=0)
    return changed.astype(np.uint8)
