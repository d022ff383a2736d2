"""What each phase of a mix gives of each source, and how often that repeats it: for the summary and the report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tokenmill.core.blocks import Quoted, Table
from tokenmill.core.display import aligned, plural, share
from tokenmill.core.frozen import Frozen
from tokenmill.loaders.epoch import phases_of, train_sums
from tokenmill.shards.manifest import Manifest

_NOTABLE_PADDING = 0.01


class Drawn(Frozen):
    """What one phase draws from one source. Which rows those are depends on the seed, so `padding` is an average.

    So are the `tokens` of rows that have no one length. `repeats` is how many times the phase goes through the source,
    and `repeats_so_far` adds the phases before it.
    """

    rows: int
    tokens: int
    padding: int
    repeats: float
    repeats_so_far: float


class PhaseFigures(Frozen):
    name: str
    rows: int
    tokens: int
    sources: dict[str, Drawn]

    @property
    def title(self) -> str:
        return f"{self.name}: {plural(self.tokens, 'token')} in {plural(self.rows, 'row')}"


def mix_figures(manifest: Manifest) -> Iterator[PhaseFigures]:
    sizes, stored, so_far = train_sums(manifest, "rows"), train_sums(manifest, "tokens"), Counter[str]()
    for phase in phases_of(manifest):
        so_far.update(phase.rows)
        sources = {}
        for name, rows in phase.rows.items():
            real = round(rows * stored[name] / sizes[name])
            tokens = rows * length if (length := manifest.layout.row_length) else real
            repeats = {"repeats": rows / sizes[name], "repeats_so_far": so_far[name] / sizes[name]}
            sources[name] = Drawn(rows=rows, tokens=tokens, padding=max(tokens - real, 0), **repeats)
        tokens = sum(drawn.tokens for drawn in sources.values())
        yield PhaseFigures(name=phase.name, rows=sum(phase.rows.values()), tokens=tokens, sources=sources)


def mix_lines(phases: Sequence[PhaseFigures]) -> Iterator[tuple[str, str]]:
    """For a terminal: a line for each phase, and under it one for each source."""
    for phase in phases:
        yield "mix", phase.title
        rows = [(name, plural(drawn.tokens, "token"), _remarks(drawn)) for name, drawn in phase.sources.items()]
        yield from (("", f"  {line}") for line in aligned(rows))


def _remarks(drawn: Drawn) -> str:
    remarks = [f"each row {_times(drawn.repeats)} times"]
    if drawn.repeats_so_far != drawn.repeats:
        remarks.append(f"{_times(drawn.repeats_so_far)} so far")
    if drawn.padding > _NOTABLE_PADDING * drawn.tokens:
        remarks.append(f"{share(drawn.padding, drawn.tokens)} padding")
    return ", ".join(remarks)


def mix_table(phase: PhaseFigures) -> Table:
    rows = [
        (
            Quoted(name),
            drawn.rows,
            drawn.tokens,
            share(drawn.tokens, phase.tokens),
            share(drawn.padding, drawn.tokens),
            _times(drawn.repeats),
            _times(drawn.repeats_so_far),
        )
        for name, drawn in phase.sources.items()
    ]
    header = ["Source", "rows", "tokens", "share", "padding", "times each row is given", "times so far"]
    bars = [drawn.rows / phase.rows for drawn in phase.sources.values()]
    return Table(header, rows, f"{phase.title}.", bars=bars)


def _times(repeats: float) -> str:
    return f"{repeats:.2g}" if repeats < 0.1 else f"{repeats:,.2f}"
