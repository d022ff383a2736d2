"""A part's content: every field's stored items, with the rule that turns them into a row's values."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

from tokenmill.errors import InputError
from tokenmill.fields import segments
from tokenmill.fields.segments import Segment
from tokenmill.fields.text import Frame
from tokenmill.fields.words import spread_tags
from tokenmill.frozen import Frozen
from tokenmill.manifest import SavedTokenizer
from tokenmill.ragged import Array, Ragged
from tokenmill.recipe.fields import TagsField, TextField
from tokenmill.recipe.layouts import FixedLayout
from tokenmill.steps.encode import EncodedPart, Items
from tokenmill.steps.job import Job
from tokenmill.steps.tokenizer import open_tokenizer
from tokenmill.storage.store import Store


class Text(Frozen):
    """A text field, or with two `sides` a pair."""

    kind: Literal["text"] = "text"
    sides: tuple[Items, ...]
    frame: Frame
    loss: bool = True

    def segments(self, rows: Array, store: Store) -> list[Segment]:
        return self.frame.segments([side.read(store) for side in self.sides], rows)


class Value(Frozen):
    """Any other field. Tags name the text that they are `of`."""

    kind: Literal["value"] = "value"
    items: Items
    of: str | None = None


class Content(Frozen):
    fields: dict[str, Text | Value]

    @property
    def texts(self) -> dict[str, Text]:
        return {name: field for name, field in self.fields.items() if isinstance(field, Text)}

    def document(self, rows: Array, store: Store) -> list[Segment]:
        """The text fields joined in order, marked 1 where they count toward the loss."""
        return [
            replace(segment, mark=int(text.loss))
            for text in self.texts.values()
            for segment in text.segments(rows, store)
        ]

    def columns(self, rows: Array, dtypes: Mapping[str, str], store: Store) -> Iterator[tuple[str, Ragged]]:
        """Each field on its own."""
        for name, field in self.fields.items():
            if isinstance(field, Text):
                framed = field.segments(rows, store)
                yield name, segments.join(framed, dtypes[name])
                if len(field.sides) > 1:
                    yield f"{name}_segment_ids", segments.marks(framed)
            elif field.of is None:
                yield name, field.items.read(store).take(rows)
            else:
                text = self.texts[field.of]
                (words,) = text.sides
                assert words.word_starts is not None
                starts = store.read_arrays(words.word_starts)["starts"]
                yield name, spread_tags(field.items.read(store).values, starts, words.read(store), text.frame, rows)


def frame_fields(job: Job, tokenizers: Mapping[str, SavedTokenizer]) -> dict[str, Frame]:
    recipe, frames = job.recipe, {}
    last = list(recipe.token_fields)[-1] if isinstance(recipe.layout, FixedLayout) else None
    for name, field in recipe.token_fields.items():
        saved = tokenizers[recipe.field_tokenizers[name]]
        if any(file.size < 0 for file in saved.files.values()):
            frames[name] = Frame()  # `plan` has only guessed this tokenizer
            continue
        try:
            frames[name] = Frame.of(field, open_tokenizer(saved.files, job.store), ends_document=name == last)
        except InputError as error:
            raise job.origin.error(f"fields.{name}", str(error)) from None
    return frames


def content_of(job: Job, encoded: EncodedPart, frames: Mapping[str, Frame]) -> Content:
    fields: dict[str, Text | Value] = {}
    for name, field in job.recipe.fields.items():
        items = tuple(encoded.cells[cell].items for cell in job.schema.cells_of(name))
        if name in frames:
            fields[name] = Text(sides=items, frame=frames[name], loss=not isinstance(field, TextField) or field.loss)
        else:
            fields[name] = Value(items=items[0], of=field.of if isinstance(field, TagsField) else None)
    return Content(fields=fields)
