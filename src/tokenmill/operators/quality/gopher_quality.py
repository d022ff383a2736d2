"""`gopher_quality`: drops texts that do not look like prose, by counts of their words (Rae et al. 2021, appendix A)."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictStr, field_validator, model_validator

from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import check_bounds
from tokenmill.operators.quality.fineweb2 import Published
from tokenmill.operators.quality.rule_set import Limit, QualityRule, RuleSet, Share
from tokenmill.operators.quality.splitters import ENGLISH, Splitter, splitter_for_words

_RULES = (
    ("gopher_short_doc", "min_doc_words", "words"),
    ("gopher_long_doc", "max_doc_words", "words"),
    ("gopher_below_avg_threshold", "min_avg_word_length", "mean_word_length"),
    ("gopher_above_avg_threshold", "max_avg_word_length", "mean_word_length"),
    ("gopher_too_many_hashes", "max_symbol_word_ratio", "hashes_per_token"),
    ("gopher_too_many_ellipsis", "max_symbol_word_ratio", "ellipses_per_token"),
    ("gopher_too_many_bullets", "max_bullet_lines_ratio", "lines_with_a_bullet"),
    ("gopher_too_many_end_ellipsis", "max_ellipsis_lines_ratio", "lines_with_an_ellipsis"),
    ("gopher_below_alpha_threshold", "max_non_alpha_words_ratio", "tokens_with_a_letter"),
    ("gopher_enough_stop_words", "min_stop_words", "stop_words"),
)


class GopherQuality(RuleSet):
    version = 2
    thresholds = frozenset(key for _, key, _ in _RULES)
    fineweb2 = Published(("min_avg_word_length", "max_avg_word_length", "max_non_alpha_words_ratio", "stop_words"), {})

    kind: Literal["gopher_quality"] = "gopher_quality"
    min_doc_words: Limit = 50
    max_doc_words: Limit = 100_000
    min_avg_word_length: Limit = 3
    max_avg_word_length: Limit = 10
    max_symbol_word_ratio: Limit = 0.1
    max_bullet_lines_ratio: Share = 0.9
    max_ellipsis_lines_ratio: Share = 0.3
    max_non_alpha_words_ratio: Share = 0.8
    """Despite the name, which is datatrove's, it is the least share of tokens that hold a letter."""
    min_stop_words: Limit = 2
    stop_words: Annotated[tuple[StrictStr, ...], Field(min_length=1)] | None = None

    @field_validator("stop_words")
    @classmethod
    def _are_words(cls, words: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if words and not any(len(word.split()) == 1 for word in words):
            raise ValueError("none of these is one word. List the words one by one, as in [der, die, das]")
        return words

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        check_bounds(self.min_doc_words, self.max_doc_words)
        check_bounds(self.min_avg_word_length, self.max_avg_word_length)
        return self

    def check_beyond_english(self) -> None:
        if self.min_stop_words and self.stop_words is None:
            raise ValueError("it would need English stop words. Give it stop_words, or set its min_stop_words to null")

    @property
    def splitter(self) -> Splitter:
        return ENGLISH if self.stop_words is None else splitter_for_words("".join(self.stop_words))

    def keyed(self) -> dict[str, Any]:
        keyed = super().keyed()
        del keyed["stop_words"]
        return keyed | ({"stop_words": sorted(set(self.stop_words))} if self.stop_words else {})

    def all_rules(self) -> list[QualityRule]:
        rules = []
        for name, key, column in _RULES:
            side = "min" if key.startswith("min") or key == "max_non_alpha_words_ratio" else "max"
            bound = {side: getattr(self, key)}
            traits = {"log": column == "words", "needs_english": column == "stop_words" and not self.stop_words}
            rules.append(QualityRule(f".{column}", name=name, setting=key, **traits, **bound))
        return rules

    def measure(self, texts: Texts, splitter: Splitter = ENGLISH) -> dict[str, Array]:
        from tokenmill.operators.quality.quality import measure_gopher

        return measure_gopher(texts, splitter, self.stop_words)
