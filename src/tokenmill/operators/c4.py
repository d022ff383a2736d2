"""`c4`: removes lines that are not prose, and drops texts with code or few sentences (Raffel et al. 2020)."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.engine.part import Part
from tokenmill.operators.base import Operation
from tokenmill.operators.examples import edit_blocks, tally_changes
from tokenmill.operators.rules.operator import CHANGED, Limit, Rule, RuleSet

_Count = Annotated[int, Field(ge=0, lt=2**63, strict=True)] | None


class C4(RuleSet):
    version = 1
    rewrites = True
    thresholds = frozenset({"min_num_sentences"})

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

    def rules(self) -> list[Rule]:
        return [
            Rule("lorem_ipsum", None, "lorem_ipsum", max=0 if self.filter_lorem_ipsum else None),
            Rule("curly_bracket", None, "curly_bracket", max=0 if self.filter_curly_bracket else None),
            Rule("too_few_sentences", "min_num_sentences", "sentences", min=self.min_num_sentences),
        ]

    def measure(self, texts: Texts) -> dict[str, Array]:
        return self.measure_fields([texts])[0]

    def measure_fields(self, fields: Sequence[Texts]) -> tuple[dict[str, Array], Sequence[Texts]]:
        """The rules go line by line, so the fields apart give what they would give joined."""
        from tokenmill.operators.rules import lines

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
        )
        kept, sentences, spoilers = zip(*(lines.keep_lines(texts, rules) for texts in fields), strict=True)
        spoilt = spoilers[0]
        for later in spoilers[1:]:
            spoilt = np.where(spoilt, spoilt, later)
        # A text can also change and keep its length, where a lone CR becomes LF. That is not counted.
        changed = np.any([old.lengths != new.lengths for old, new in zip(fields, kept, strict=True)], axis=0)
        flags = {"lorem_ipsum": spoilt == lines.LOREM_IPSUM, "curly_bracket": spoilt == lines.CURLY_BRACKET}
        values = {name: flag.astype(np.uint8) for name, flag in (flags | {CHANGED: changed}).items()}
        return values | {"sentences": np.sum(sentences, axis=0)}, kept

    def tally(self, use: Operation, parts: Iterable[Part]) -> Counter[str]:
        parts = list(parts)
        return super().tally(use, parts) + tally_changes(use, parts)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        rules = super().section(use, parts, tally)
        return replace(rules, blocks=[*rules.blocks, *edit_blocks(use, parts, tally)])
