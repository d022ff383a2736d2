"""`c4`: removes lines that are not prose, and drops texts with code or few sentences (Raffel et al. 2020)."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self, cast

import numpy as np
from pydantic import Field

from tokenmill.core.blocks import Fold, Quoted, Samples, Section, Table
from tokenmill.core.display import excerpt, plural, share, size
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.columns import CHANGED, TEXT, Batch, Columns
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.quality.by_language import LANGUAGE
from tokenmill.operators.quality.fineweb2 import Published
from tokenmill.operators.quality.rule_set import Limit, QualityRule, RuleSet
from tokenmill.operators.quality.splitters import Splitter
from tokenmill.operators.sections import edit_blocks, examples, tally_changes, where_they_differ

if TYPE_CHECKING:
    from tokenmill.operators.quality.lines import KeptLines

_Count = Annotated[int, Field(ge=0, lt=2**63, strict=True)] | None
LINE_RULES = (
    *("max_word_length", "min_words_per_line", "remove_citations", "filter_no_terminal_punct", "filter_javascript"),
    "filter_policy",
)
"""The keys of the rules that take text out of a record, in the order that a line meets them."""
_KEYS = (*LINE_RULES, "filter_lorem_ipsum", "filter_curly_bracket")
"""Those that say what becomes of a line."""
_REMOVED = {rule: f".removed_by_{rule}" for rule in LINE_RULES}
"""The columns with the bytes that each has taken out of each record."""
_LINES_SHOWN = 4


class C4(RuleSet):
    version = 3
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

    def measured(self) -> list[str]:
        return [*super().measured(), *_REMOVED.values()]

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

    def _keep_lines(self, texts: Texts, splitter: Splitter) -> "KeptLines":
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
        return lines.keep_lines(texts, rules)

    def columns_of(self, fields: Sequence[Texts], splitter: Splitter) -> Columns:
        """The rules go line by line, so the fields apart give what they would give joined."""
        from tokenmill.operators.quality import lines

        kept, sentences, spoilers, removed = zip(*(self._keep_lines(texts, splitter) for texts in fields), strict=True)
        by_rule = zip(_REMOVED.values(), np.sum(removed, axis=0).T, strict=True)
        spoilt = spoilers[0]
        for later in spoilers[1:]:
            spoilt = np.where(spoilt, spoilt, later)
        return {
            TEXT: kept,
            CHANGED: _changed(fields, kept),
            ".lorem_ipsum": (spoilt == lines.LOREM_IPSUM).astype(np.uint8),
            ".curly_bracket": (spoilt == lines.CURLY_BRACKET).astype(np.uint8),
            ".sentences": np.sum(sentences, axis=0),
            **{column: sizes.astype(np.min_scalar_type(sizes.max(initial=0))) for column, sizes in by_rule},
        }

    def tally(self, passage: Passage) -> Tally:
        tally, kept = super().tally(passage) + tally_changes(passage), passage.kept()
        for rule, column in _REMOVED.items():
            sizes = passage.read(column)[kept]
            tally.update({f"records of {rule}": int(np.count_nonzero(sizes)), f"bytes of {rule}": int(sizes.sum())})
        return tally

    def section(self, evidence: Evidence) -> Section:
        rules, tally = super().section(evidence), evidence.tally
        counts = {rule: (tally[f"records of {rule}"], tally[f"bytes of {rule}"]) for rule in LINE_RULES}
        rows = [
            (Quoted(rule), records, share(records, evidence.given), size(lost))
            for rule, (records, lost) in counts.items()
            if self._book or getattr(self, rule)
        ]
        caption = "What each line rule took out of the records that were kept, not counting the space between lines."
        folds = [
            Fold(f"{rule}: {size(lost)} removed", [Samples(texts)])
            for rule, (_, lost) in counts.items()
            if lost and (texts := list(self._removed_lines(evidence, rule)))
        ]
        table = Table(["Line rule", "records", "share", "text lost"], rows, caption)
        return replace(rules, blocks=[*rules.blocks, *([table] if rows else []), *folds, *edit_blocks(evidence)])

    def _removed_lines(self, evidence: Evidence, rule: str) -> Iterator[tuple[str, str]]:
        """Some records' lines that a rule has removed or cut. The kernel tells which, given each as a text."""
        for passage, row in examples(evidence.passages, lambda passage: passage.kept_with(_REMOVED[rule])):
            rules, splitter = self, self.splitter
            if self._book:
                ((entry, _),) = self._book.groups(passage.read(LANGUAGE).take(np.array([row])))
                rules, splitter = cast("Self", entry.rules), entry.splitter
            lines = passage.text(row).splitlines()
            kept = rules._keep_lines(Texts.of(lines), splitter)
            hit = np.flatnonzero(kept.removed[:, LINE_RULES.index(rule)]).tolist()
            pairs = ((lines[at].strip(), kept.texts.string(at)) for at in hit[:_LINES_SHOWN])
            shown = [excerpt(line, where_they_differ(line, left), most=200) for line, left in pairs]
            yield (
                f"{plural(len(hit), 'line')} of {passage.origin(row)}",
                "\n".join(shown + ["…"] * (len(hit) > len(shown))),
            )


def _changed(fields: Sequence[Texts], kept: Sequence[Texts]) -> Array:
    """A text can also change and keep its length, where a lone CR becomes LF. That is not counted."""
    changed: Array = np.any([old.lengths != new.lengths for old, new in zip(fields, kept, strict=True)], axis=0)
    return changed.astype(np.uint8)
