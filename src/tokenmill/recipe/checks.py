"""A recipe's `checks`: the limits that a build must keep to, or it is not published."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from tokenmill.core.display import plural
from tokenmill.core.frozen import Frozen
from tokenmill.recipe.repeats import excess_repeats
from tokenmill.shards.manifest import Manifest

Share = Annotated[float, Field(ge=0, le=1)]

_USUAL_MAX_SHRINK = 0.5


class Checks(Frozen):
    """Limits on a build's ledger and its mix. They choose no record, so they are no part of a release."""

    min_records: int | None = Field(None, ge=0)
    max_shrink: Share | None = None
    max_dropped: Share | None = None
    max_repeats: float | None = Field(None, gt=0, allow_inf_nan=False)

    def failures(self, manifest: Manifest, current: Manifest | None, *, is_as_before: bool) -> Iterator[str]:
        """Each figure that is past its limit, beside that limit.

        If the recipe `is_as_before`, a large loss is taken for an accident, unless the recipe sets `max_shrink`.
        """
        is_usual = is_as_before and "max_shrink" not in self.model_fields_set
        max_shrink = _USUAL_MAX_SHRINK if is_usual else self.max_shrink
        ledger, records = manifest.ledger, manifest.ledger.records
        if self.min_records is not None and records.kept < self.min_records:
            yield f"it kept {plural(records.kept, 'record')}, and checks.min_records is {self.min_records:,}"
        before, now = current.ledger.tokens.written if current else 0, ledger.tokens.written
        if current and (shrink := _share_above(before - now, before, max_shrink)):
            yield (
                f"it has {plural(now, 'token')} where release {current.release} has {before:,}, which is {shrink} "
                f"fewer, and checks.max_shrink is {_limit(max_shrink)}{' by default' if is_usual else ''}"
            )
        dropped = records.read - records.kept
        if share := _share_above(dropped, records.read, self.max_dropped):
            yield (
                f"it dropped {dropped:,} of {plural(records.read, 'record')}, which is {share}, mostly as "
                f"{max(records.dropped, key=records.dropped.__getitem__)}, and checks.max_dropped is "
                f"{_limit(self.max_dropped)}"
            )
        if self.max_repeats is not None:
            yield from excess_repeats(manifest, self.max_repeats)


def _share_above(part: int, whole: int, limit: float | None) -> str | None:
    if limit is None or not whole or part / whole <= limit:
        return None
    return f"{100 * part / whole:.4g}%"


def _limit(share: float | None) -> str:
    return f"{share:g} ({100 * (share or 0):g}%)"
