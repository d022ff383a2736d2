"""The hashes and lengths of the text that an operation reads. Loading found them, unless that text has changed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tokenmill.engine.facts import Facts
from tokenmill.engine.part import CHARACTERS, HASH, Part
from tokenmill.engine.performer import Pending, Performer
from tokenmill.engine.step import Step
from tokenmill.operators.base import Operation
from tokenmill.storage.columns import ArrayColumn, TextColumn
from tokenmill.storage.store import Store


class FindFacts(Step[Facts]):
    stage = "process"
    version = 1
    result = Facts
    cheap = True

    texts: tuple[TextColumn, ...]

    def run(self, store: Store) -> Facts:
        return Facts.keep([column.read(store) for column in self.texts], store)

    def guess(self, store: Store) -> Facts:
        return Facts.in_file(self.unknown_file())


def with_facts(use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[tuple[Part, Facts]]:
    def begin(part: Part) -> Pending[tuple[Part, Facts]]:
        if (texts := use.texts(part)) == tuple(part.loaded_texts.values()):
            loaded = Facts(hashes=part.column(HASH, ArrayColumn), characters=part.column(CHARACTERS, ArrayColumn))
            return lambda: (part, loaded)
        (wait,) = steps.start([FindFacts(**part.about(use.name), texts=texts)])
        return lambda: (replace(part, made_by=wait().made_by), wait().result)

    return steps.ahead(parts, begin)
