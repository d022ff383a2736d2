"""Notes on a dataset that holds less to learn from than its author probably expects."""

from collections import Counter
from collections.abc import Iterator

from tokenmill.core.display import plural, share, some
from tokenmill.recipe.sizes import NOT_TAKEN
from tokenmill.shards.ledger import BAD_RECORD, LONGER_THAN_ROW, NO_LOSS, Ledger, RecordCounts
from tokenmill.sources import Unusable
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release

_MOST = 0.5
"""To lose more than this share of anything is a surprise."""

_ADVICE: dict[str, str] = {
    BAD_RECORD: "they could not be read, and clean.bad_records is skip",
    LONGER_THAN_ROW: (
        "pack never splits a conversation, or a record of several fields. Raise layout.length, or set max_length"
    ),
    NO_LOSS: "no token of theirs is trained. Check the roles or the mask",
    **dict.fromkeys(map(str, Unusable), "they are no whole web pages. The list of dropped records says what each is"),
    "forgotten": "`tokenmill forget` has put them on this output's list",
    "held_out": "another split has the same text. Check that no file is in two sources",
    "empty": "they have no text. Check the fields' `column`; clean.min_chars: 0 keeps them",
    "too_short": "they are shorter than clean.min_chars",
    "too_long": "they are longer than clean.max_chars, or have no whole answer within a field's max_length",
    "duplicate": "clean.dedup removes copies. Check that no file is listed twice, and the fields' `column`",
}


def record_notes(build: Build, release: Release) -> Iterator[str]:
    yield from _dropped(build, release)
    yield from _truncated(build, release)
    yield from _shrunk(build, release)
    yield from _untrained(build, release)
    for name, split in release.manifest.splits.items():
        if not split.rows:
            key = f"raise splits.{name}" if name in build.recipe.splits else "check `splits` and the sources' `split`"
            kept = plural(release.manifest.ledger.records.kept, "record")
            yield f"The split {name} is empty: none of the {kept} kept went to it. To fill it, {key}."


def _dropped(build: Build, release: Release) -> Iterator[str]:
    """Of the whole corpus, or else of each source: a small one can vanish without showing in the total."""
    if whole := _most_dropped(build, release.manifest.ledger, "Most records"):
        yield whole
        return
    for number, source in enumerate(release.manifest.sources):
        ledger = release.figures.ledgers.get(number, Ledger())
        if note := _most_dropped(build, ledger, f"Most records of the source {source.name}"):
            yield note


def _most_dropped(build: Build, ledger: Ledger, subject: str) -> str | None:
    kept, dropped = ledger.records.kept, Counter(ledger.records.dropped)
    read, keys = kept + dropped.total(), {}
    del dropped[NOT_TAKEN]
    for operation in build.schema.operations:
        for reason, rule in operation.rules.items():
            keys[reason] = keys[operation.name] = operation.recipe_key
            if rule.is_quota:
                del dropped[reason]
    if dropped.total() <= _MOST * (kept + dropped.total()):
        return None
    reason, count = Counter(RecordCounts(dropped=dropped).dropped_by_operator()).most_common(1)[0]
    cause = _ADVICE.get(reason) or (f"{keys[reason]} decides that" if reason in keys else "a task of the flow did that")
    return f"{subject} were dropped: {read - kept:,} of {read:,}. {count:,} of them went as {reason}: {cause}."


def _truncated(build: Build, release: Release) -> Iterator[str]:
    tokens = release.manifest.ledger.tokens
    if tokens.truncated > _MOST * (every := tokens.encoded + tokens.added):
        keys = [f"fields.{name}.max_length" for name, field in build.recipe.token_fields.items() if field.max_length]
        yield (
            f"Most tokens were cut off: {tokens.truncated:,} of {every:,}. "
            f"The texts are longer than {some(keys)} allows."
        )


def _shrunk(build: Build, release: Release) -> Iterator[str]:
    history, now = build.history, release.manifest.ledger
    if history.previous is None:
        return
    before = history.previous.ledger
    counts = [("record", before.records.kept, now.records.kept)]
    if history.previous.tokenizers == release.manifest.tokenizers:  # another one's tokens are not comparable
        old, new = (one.tokens.written - one.tokens.repeated for one in (before, now))
        counts.append(("token", old, new))
    for noun, old, new in counts:
        if new < (1 - _MOST) * old:
            files = [f"{name} was {how}" for name, how in history.changed_files.items() if how in ("edited", "removed")]
            causes = some(files + list(map(str, history.changed_values))) or "what an operator keeps changed"
            yield (
                f"The dataset shrank sharply, from {plural(old, noun)} to {new:,}: {causes}. If that was not meant, "
                f"undo it and run again; release {history.previous.release} stays until `gc`."
            )
            return


def _untrained(build: Build, release: Release) -> Iterator[str]:
    if not (count := release.figures.untrained):
        return
    rows = sum(split.rows for split in release.manifest.splits.values())
    if build.recipe.layout.lane_count > 1:
        cause = "With lanes they stay, since each is the memory of the next. Raise layout.length"
    else:
        cause = "They hold only the first token of a document, or its last. Another layout.length moves those"
    yield (
        f"{count:,} of {plural(rows, 'row')} ({share(count, rows)}) teach nothing: their labels are all -100, so a "
        f"batch of such rows has a loss of NaN. {cause}."
    )
