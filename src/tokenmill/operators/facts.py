"""The hashes and lengths of the text that an operation reads. Loading found them, unless that text has changed."""

from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.facts import Facts
from tokenmill.engine.part import CHARACTERS, HASH, Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.step import Step
from tokenmill.operators.base import Operation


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


def facts_of(use: Operation, part: Part, steps: Performer) -> Facts:
    if (texts := use.texts(part)) == tuple(part.loaded_texts.values()):
        return Facts(hashes=part.column(HASH, ArrayColumn), characters=part.column(CHARACTERS, ArrayColumn))
    return steps.perform(FindFacts(**part.about(use.name), texts=texts))
