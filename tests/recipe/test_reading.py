"""Reading a recipe: what is accepted, and the one message for what is not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenmill.core.errors import InputError
from tokenmill.recipe.changes import INVALIDATES
from tokenmill.recipe.model import Recipe
from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.keys import changes

HEAD = "output: out\nsources: [a.jsonl]\n"
RECORDS = "layout: {kind: records}\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, *overrides):
        (tmp_path / "r.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_recipe("r.yaml", overrides).recipe

    return read


def test_the_defaults(read):
    recipe = read(HEAD)
    assert (recipe.layout.kind, recipe.layout.length, recipe.formats) == ("stream", 1024, ("npy",))
    assert (recipe.tokenizer.kind, list(recipe.fields), recipe.split_names) == ("bpe", ["text"], ["train"])
    assert (recipe.clean.max_record_size, recipe.clean.max_bad_share) == (64 << 20, 0.1)


def test_paths_start_at_the_recipe(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/r.yaml").write_text("output: ../out\nsources: a.txt\n")
    assert read_recipe(str(tmp_path / "deep/r.yaml")).output == str(tmp_path / "out")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows(read, encoding):
    assert read(HEAD.replace("\n", "\r\n").encode(encoding)) == read(HEAD)


def test_values_mean_what_they_look_like(read):
    fields = "fields: {text: {end_token: no}, y: {kind: label, names: [no, 007, 12:30, 5, 2024-01-01]}}\n"
    recipe = read(HEAD + RECORDS + fields + "part_size: 2MiB\nsplits: {dev: 1e-2}\nclean: {dedup: yes}\n")
    assert recipe.fields["y"].names == ("no", "007", "12:30", "5", "2024-01-01")
    assert recipe.fields["text"].end_token is False
    assert (recipe.part_size, recipe.splits, recipe.clean.dedup) == (2 << 20, {"dev": 0.01}, True)


def test_set_changes_one_key_and_leaves_its_aliases(read):
    text = "output: o\nsources: [&s {path: a.txt}, *s]\n"
    recipe = read(text, "sources.1.split=dev", "sources.2.path=b=c.txt", "layout.length=8", "formats=[npy, tfrecord]")
    assert [(some.path, some.split) for some in recipe.sources] == [
        ("a.txt", None),
        ("a.txt", "dev"),
        ("b=c.txt", None),
    ]
    assert (recipe.layout.length, recipe.formats) == (8, ("npy", "tfrecord"))


@pytest.mark.parametrize("remedy", ["clean.bad_records: skip", "`clean.bad_records: skip`", "clean.bad_records=skip"])
def test_a_remedy_is_taken_as_a_message_gives_it(read, remedy):
    recipe = read(HEAD, remedy, "format: csv")
    assert (recipe.clean.bad_records, recipe.sources[0].format) == ("skip", "csv")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("fields: {s: {kind: number, min: 1}}", "fields.s.min: unknown key. Choose from "),
        ("clean: {mix_chars: 1}", "clean.mix_chars: unknown key. Did you mean min_chars or max_chars?"),
        ("process: [{kind: c4, max: 1}]", "process.0.max: unknown key. Did you mean max_word_length?"),
        ("process: [{kind: pii, column: a}]", "process.0.column: unknown key. Choose from name, "),
        ("tokenizer: {kind: char, vocab_size: 5}", "tokenizer.vocab_size: unknown key. Choose from "),
        ("tokenizer: {pretraind: a/b}", "tokenizer.pretraind: unknown key. Did you mean pretrained?"),
        ("tokenizer: {kind: char, path: a}", "tokenizer.path: unknown key. Choose from "),
        ("clean: {min: 1}", "clean.min: unknown key. Did you mean min_chars?"),
        ("length: 5", "length: unknown key. It is a key of layout. Choose from "),
        ("layout: {zebra: 5}", "layout.zebra: unknown key. Choose from "),
    ],
)
def test_a_hint_fits_the_cause(read, text, hint):
    with pytest.raises(InputError) as error:
        read(HEAD + text)
    assert hint in str(error.value)


def test_set_reaches_into_the_short_forms(read):
    for text in (HEAD, "output: out\nsources: a.jsonl\n", "output: out\nsources: {path: a.jsonl}\n"):
        (source,) = read(text, "sources.0.format=lines").sources
        assert (source.path, source.format) == ("a.jsonl", "lines")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layuot: {}", "r.yaml:3: layuot: unknown key. Did you mean layout?"),
        ("layout:\n  kind: pack\n  lenght: 5", "r.yaml:5: layout.lenght: unknown key. Did you mean length?"),
        ("layout: {kind: strem}", "r.yaml:3: layout.kind: there is no kind 'strem'. Did you mean stream?"),
        ("layout: {length: 0}", "r.yaml:3: layout.length: should be greater than 0, but is 0."),
        ("layout: {kind: windows, length: 4, stride: 5}", "r.yaml:3: layout: a stride of 5 would skip tokens."),
        ("layout: {kind: buckets, by: x}", "r.yaml:3: layout.by: 'x' is not a text field. Choose from text."),
        ("tokenizer: gpt2", "r.yaml:3: tokenizer: needs keys"),
        ("tokenizer: {kind: char, vocab_size: 5}", "r.yaml:3: tokenizer.vocab_size: unknown key."),
        ("part_size: huge", "r.yaml:3: part_size: 'huge' is not a size."),
        ("splits: {dev: 0.6, test: 0.6}", "r.yaml:3: splits: the shares add up to 1.2"),
        ("splits: {train: 0.8, dev: 0.1}", "r.yaml:3: splits: the shares add up to 0.9, not 1."),
        ("splits: {../up: 0.1}", "r.yaml:3: splits.../up: a name may hold only"),
        ("splits: {index: 0.1}", "r.yaml:3: splits: a release has a folder of its own named 'index'."),
        ("formats: [npy, npy]", "r.yaml:3: formats: a format is listed twice."),
        ("fields: {y: {kind: label}}", "r.yaml:3: fields: there is no text field."),
        ("fields:\n  text: {}\n  y: {kind: label}", "r.yaml:5: fields.y: the layout stream holds only text"),
        ("fields: {a: {}, a_mask: {}}", "r.yaml:3: fields.a_mask: batches already have a key"),
        ("fields: {a: {}, b: {tokenizer: {kind: char}}}", "r.yaml: layout: stream joins the fields"),
        (RECORDS + "fields: {a: {}, t: {kind: tags, of: b}}", "r.yaml:4: fields.t.of: 'b' is not a field of kind text"),
        ("seed: 1\nseed: 2", "r.yaml:4: seed is also on line 3. Keep one."),
        ("seed: [1\nlayout: {}", "r.yaml:4: not valid YAML"),
        ("seed: !!int x", "r.yaml:3: not valid YAML"),
        ('fields: {text: {prefix: "\\ud800"}}', "r.yaml:3: not valid YAML"),
        ("seed: !!python/name:os.getcwd", "r.yaml:3: not valid YAML"),
        ("seed: &a [*a]", "r.yaml:3: with its aliases expanded"),
        pytest.param("seed: " + "[" * 5000, "r.yaml: nested more than 32 deep.", id="deep"),
        pytest.param("#" * 2**20, "r.yaml: a recipe may hold at most 1 MiB.", id="large"),
    ],
)
def test_a_mistake_is_named_at_its_line(read, text, message):
    with pytest.raises(InputError) as error:
        read(HEAD + text)
    assert str(error.value).startswith(message)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("", [], "r.yaml:1: a recipe is a mapping"),
        (b"output: caf\xe9", [], "r.yaml: not readable as text"),
        ("sources: [a.txt]", [], "r.yaml: output: this key is required."),
        ("output: o\nsources:\n- {path: a, weight: 1}\n- path: b", [], "r.yaml:4: sources.1: it has no weight."),
        ("output: o\nsources:\n- pth: a", [], "r.yaml:3: sources.0.pth: unknown key. Did you mean path?"),
        (HEAD, ["layout.lenght=5"], "--set layout.lenght=5: layout.lenght: unknown key."),
        (HEAD, ["seed"], "--set seed: not of the form key.path=value"),
        (HEAD, ["sources.3.name=a"], "--set sources.3.name=a: sources is a list of 1"),
        (HEAD, ["output.a=b"], "--set output.a=b: output is one value"),
    ],
)
def test_other_mistakes(read, text, overrides, message):
    with pytest.raises(InputError) as error:
        read(text, *overrides)
    assert str(error.value).startswith(message)


KEYS = [key.replace("sources.*", "sources.0").replace("*", "text") for key in INVALIDATES]
KEYS += ["sources", "sources.0", "fields", "fields.text", "layout", "clean", "tokenizer.kind", "tokenizer.path"]
SCALARS = st.sampled_from(["~", "-1", "3", "0.5", ".nan", "9" * 30, "true", "''", "a", "kind", "label", '"\\0"', "²"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.builds("[{}, {}]".format, inner, inner) | st.builds("{{{}: {}}}".format, inner, inner)
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.lists(st.builds("{}={}".format, st.sampled_from(KEYS), VALUES), min_size=1, max_size=2))
def test_any_value_gives_a_recipe_that_can_be_stored_or_one_line(tmp_path_factory, overrides):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(HEAD)
    try:
        recipe = read_recipe(str(path), overrides).recipe
    except InputError as error:
        assert "\n" not in str(error)  # noqa: PT017 - either outcome is right
    else:
        assert Recipe.model_validate(recipe.stored() | {"output": recipe.output}) == recipe


def test_changed_keys_are_the_deepest_that_differ(read):
    after = read(HEAD, "layout.kind=pack", "layout.length=5", "clean.dedup=true", "sources.1=b.txt", "output=other")
    assert [change.key for change in changes(read(HEAD).stored(), after.stored())] == [
        "sources.1",
        "clean.dedup",
        "layout.kind",
    ]
