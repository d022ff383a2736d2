"""Cut: divide the corpus into inputs, which are what one task loads. Large files are cut, and small ones grouped."""

from dataclasses import dataclass
from typing import Any

from tokenmill import sources
from tokenmill.engine.performer import Performer
from tokenmill.engine.stage import Product
from tokenmill.engine.step import Step
from tokenmill.frozen import Frozen
from tokenmill.recipe.model import Recipe
from tokenmill.sources import Cut, InputFile, Piece, Reading, Wanted
from tokenmill.steps.corpus import Corpus, summarize_files
from tokenmill.storage.store import Store


@dataclass(frozen=True, eq=False)
class Input(Product):
    """What one task loads: some pieces of one source's files, and how to read them. It is `number` of `count`."""

    source: int
    pieces: tuple[Piece, ...]
    reading: Reading
    number: int
    count: int

    @property
    def label(self) -> str:
        first = self.pieces[0]
        return summarize_files([piece.file for piece in self.pieces]) + (f":{first.first_line}" if first.cut else "")


class Cuts(Frozen):
    """The byte ranges that cover a large file."""

    cuts: tuple[Cut, ...]


class CutFile(Step[Cuts]):
    """The step that finds where the parts of a large file start."""

    stage = "cut"
    version = 1
    result = Cuts
    cheap = True

    file: InputFile
    reading: Reading

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"file": Piece(file=self.file, cut=None).identity}

    def run(self, store: Store) -> Cuts:
        return Cuts(cuts=sources.cut_file(self.file, self.reading))


def cut_corpus(corpus: Corpus, recipe: Recipe, wanted: tuple[Wanted, ...], steps: Performer) -> list[Input]:
    """The inputs, in the order of sources, paths and lines."""
    readings = [Reading.of(source, recipe.clean, wanted, recipe.part_size) for source in recipe.sources]
    large = {
        (source, file.path): CutFile(label=file.name, files=(file.name,), file=file, reading=readings[source])
        for source, files in enumerate(corpus.files)
        for file in files
        if sources.needs_cutting(file, readings[source])
    }
    finished = dict(zip(large, steps.all(large.values()), strict=True))
    groups = []
    for source, files in enumerate(corpus.files):
        cuts = {path: done.result.cuts for (of, path), done in finished.items() if of == source}
        groups += [(source, pieces) for pieces in sources.group_pieces(files, cuts, recipe.part_size)]
    inputs = []
    for number, (source, pieces) in enumerate(groups):
        made_by = finished[source, pieces[0].file.path].made_by if pieces[0].cut else frozenset()
        inputs.append(Input(source, pieces, readings[source], number, len(groups), made_by=made_by))
    return inputs
