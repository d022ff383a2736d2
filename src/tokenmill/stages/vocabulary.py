"""The vocabulary: the tokenizers, the label maps, and the special tokens that frame each field."""

from collections.abc import Iterable, Mapping

from tokenmill.core.errors import InputError
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import made_by
from tokenmill.engine.results import Vocabulary
from tokenmill.fields.framing import Frame
from tokenmill.shards.manifest import SavedTokenizer
from tokenmill.stages.build import Build
from tokenmill.stages.labels import fit_label_maps
from tokenmill.stages.tokenizer import fit_tokenizer, open_tokenizer, read_files


def fit_vocabulary(build: Build, parts: Iterable[Part | Group]) -> Vocabulary:
    """Only training, and numbering labels, go through the parts, which they may do several times."""
    fitted = {name: fit_tokenizer(build, name, parts) for name in build.recipe.tokenizers}
    numbered = fit_label_maps(build, parts)
    tokenizers = {name: done.result for name, done in fitted.items()}
    labels = {name: done.result for name, done in numbered.items()}
    makers = made_by([*fitted.values(), *numbered.values()])
    return Vocabulary(tokenizers, labels, _frames(build, tokenizers), made_by=makers)


def _frames(build: Build, tokenizers: Mapping[str, SavedTokenizer]) -> dict[str, Frame]:
    recipe, frames = build.recipe, {}
    last = list(recipe.token_fields)[-1] if recipe.layout.row_length else None
    for name, field in recipe.token_fields.items():
        saved = tokenizers[recipe.field_tokenizers[name]]
        if any(file.size < 0 for file in saved.files.values()):
            frames[name] = Frame()  # `plan` has only guessed this tokenizer
            continue
        try:
            frames[name] = field.frame(open_tokenizer(saved.files, build.store), ends_document=name == last)
            if chat := build.schema.chats.get(name):
                chat.rules(read_files(saved.files, build.store))
        except InputError as error:
            raise build.origin.error(f"fields.{name}", str(error)) from None
    return frames
