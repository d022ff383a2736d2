"""Everything that a build knows before its first step. Finding it out refuses all that can be refused that early."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tokenmill.core.frozen import Frozen
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.store import Store
from tokenmill.engine.journal import Journal, StepCounts
from tokenmill.operators.forgotten import Forgotten
from tokenmill.recipe.changes import STAGES
from tokenmill.recipe.model import Recipe
from tokenmill.recipe.reading import RecipeFile
from tokenmill.recipe.schema import Schema
from tokenmill.releases import stores
from tokenmill.releases.history import History
from tokenmill.releases.listing import previous_release
from tokenmill.releases.output import claim, read_marks
from tokenmill.shards import formats
from tokenmill.shards.formats import documents
from tokenmill.shards.manifest import SavedTokenizer
from tokenmill.shards.release_folders import Located
from tokenmill.stages.corpus import Corpus
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.settings import FileSpec


class Division(Frozen):
    """The `pins` of the sized splits, and the `tokenizers` if they had to be fitted in order to choose one."""

    pins: dict[str, File] = {}
    tokenizers: dict[str, SavedTokenizer] = {}


@dataclass(frozen=True, eq=False)
class Build:
    """One run of a recipe. It stays with the flow: work on a part is sent only its `schema`.

    `given` has the tokenizers that the recipe names by path. With `force`, it is published whatever `checks` say.
    Its first stages add the `tokenizers` that need no data, and the `division` into splits.
    """

    schema: Schema
    store: Store
    origin: RecipeFile
    runtime: Runtime
    corpus: Corpus
    history: History
    given: dict[str, Files]
    force: bool = False
    started: float = field(default_factory=time.time)
    tokenizers: dict[str, SavedTokenizer] = field(default_factory=dict)
    division: Division = field(default_factory=Division)

    @property
    def recipe(self) -> Recipe:
        return self.schema.recipe

    @property
    def split_pins(self) -> dict[str, File]:
        return self.division.pins

    @classmethod
    def of(
        cls,
        origin: RecipeFile,
        runtime: Runtime,
        refit: bool = False,
        *,
        force: bool = False,
        only_planned: bool = False,
    ) -> "Build":
        recipe, output = origin.recipe, Folder.at(origin.output)
        claim(output)
        shared = None if runtime.store else _shared_store(origin)
        store = Store(shared or _store_folder(recipe, output, runtime, only_planned), output, read_marks(output))
        previous, was_recovered = previous_release(output, refit=refit)
        schema = replace(Schema.of(origin), forgotten=forgotten_for(origin))
        for format in recipe.formats:
            if refusal := formats.refusal(format, recipe.layout, schema.row_columns()):
                raise origin.error("formats", refusal)
        if recipe.documents:
            documents.libraries(recipe.documents)
        given = dict(_given_tokenizers(origin))
        schema = schema.with_operations(origin)
        corpus = Corpus.find(origin, store, runtime)
        base = None if previous or refit else _base_release(origin)
        history = History(output, previous, was_recovered, corpus.listing, schema.stored_recipe(), refit, base)
        schema = replace(
            schema, split_ranges=history.split_ranges, variant=stores.name_in(shared, output) if shared else ""
        )
        if shared and not only_planned:
            stores.share(shared, output)
        return cls(schema, store, origin, runtime, corpus, history, given, force)


def forgotten_for(origin: RecipeFile) -> Forgotten:
    """The lists of forgotten records that a recipe's builds obey."""
    return Forgotten.of(map(Folder.at, [origin.output, *origin.base_outputs]))


def _base_release(origin: RecipeFile) -> Located | None:
    """The current release of the nearest base that has one."""
    for output in map(Folder.at, origin.base_outputs):
        if manifest := previous_release(output, refit=False)[0]:
            return Located(output, manifest)
    return None


def _shared_store(origin: RecipeFile) -> Folder | None:
    """The store of a variant's base, if it is to use that. The base may in turn use that of its own base."""
    offered = None
    for base in reversed(origin.bases):
        output = Folder.at(base.output)
        if not stores.can_share(offered, output, has_pii=base.has_pii):
            own = stores.store_in_use(output, has_pii=base.has_pii)
            offered = offered if base.is_own and (own is None or stores.is_empty(own)) else own
    has_pii = bool(origin.recipe.masking)
    return offered if stores.can_share(offered, Folder.at(origin.output), has_pii=has_pii) else None


def _store_folder(recipe: Recipe, output: Folder, runtime: Runtime, only_planned: bool) -> Folder:
    """A recipe with `pii` leaves no store inside its output. A plan moves nothing, and reads it where it is."""
    inside = stores.store_inside(output)
    usual = stores.store_beside if recipe.masking else stores.store_inside
    folder = Folder.at(runtime.store) if runtime.store else usual(output)
    folder.check()
    if not recipe.masking:
        return folder
    if only_planned:
        return folder if runtime.store or stores.is_empty(inside) else inside
    stores.move_out(output, folder)
    return folder


def count_steps(journal: Journal) -> dict[str, StepCounts]:
    """A build's steps by stage, as users are shown them."""
    return journal.counts(STAGES, always=("load", "tokenizer", "encode", "window", "write"))


def _given_tokenizers(origin: RecipeFile) -> Iterator[tuple[str, Files]]:
    for name, spec in origin.recipe.tokenizers.items():
        kinds.libraries(spec)
        if isinstance(spec, FileSpec):
            field = name.partition(".")[2]
            key = f"fields.{field}.tokenizer.path" if field else "tokenizer.path"
            yield name, kinds.obtain(spec, origin.base_of(key))
