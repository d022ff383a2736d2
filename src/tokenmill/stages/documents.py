"""Writing a shard's documents: the text of its records as the tokenizer was given it, and where each is from."""

from collections.abc import Iterator

import msgspec

from tokenmill.core.storage.columns import TextColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Origins
from tokenmill.engine.step import Step
from tokenmill.recipe.schema import Schema
from tokenmill.shards.formats import documents
from tokenmill.shards.formats.documents import Document, DocumentFormat
from tokenmill.sources import SPACE_IN_WORD
from tokenmill.stages.parts import Carried, WindowedPart, Written


class WriteDocuments(Step[Written]):
    """Unlike a shard, they hold the names of files, so a renamed file's are written again."""

    stage = "write"
    version = 1
    result = Written

    format: DocumentFormat
    texts: dict[str, TextColumn]
    tagged: tuple[str, ...]
    carried: Carried | None
    origins: Origins
    kept: File

    def run(self, store: Store) -> Written:
        return Written(files=store.publish(documents.write(self.format, self._documents(store))))

    def _documents(self, store: Store) -> Iterator[Document]:
        kept, origins = store.read_arrays(self.kept)["records"], store.read_arrays(self.origins.file)
        texts = {name: column.read(store) for name, column in self.texts.items()}
        carried = self.carried.objects(kept, store) if self.carried else [b"{}"] * len(kept)
        places = zip(kept.tolist(), origins["piece"][kept].tolist(), origins["line"][kept].tolist(), strict=True)
        for (record, piece, line), others in zip(places, carried, strict=True):
            own = {name: column.string(record) for name, column in texts.items()}
            own |= {name: own[name].replace(SPACE_IN_WORD, " ") for name in self.tagged}
            file, first_line = self.origins.pieces[piece]
            yield own | msgspec.json.decode(others) | {"file": file, "line": first_line + line}


def documents_step(schema: Schema, part: WindowedPart, split: str, format: DocumentFormat) -> WriteDocuments:
    return WriteDocuments(
        **part.about(f"{split} documents"),
        libraries=documents.libraries(format),
        format=format,
        texts={name: part.column(name, TextColumn) for name in part.loaded},
        tagged=tuple(sorted(schema.recipe.tagged_fields)),
        carried=Carried.of(part, schema.recipe.carry),
        origins=part.origins,
        kept=part.shards[split].kept,
    )
