"""A text field's `template` and `parse_special`, and the limits that every template runs under."""

import pytest
import tokenizers

import tokenmill
from tests.support.building import build
from tests.support.chats import CHATML, built, chat, chat_project, marked
from tokenmill import InputError
from tokenmill.core.processes import in_process
from tokenmill.fields import sandbox


def texts(folder, records, template=None, *, field=None, **keys):
    fields = {"text": {"template": template, **(field or {})}}
    build(folder, chat_project(folder, records, fields=fields, **keys))
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer/tokenizer.json"))
    return [marked(library, row["text"], [0] * len(row["text"])) for row in tokenmill.open(folder / "out")]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("  {{ title }}\n\n{% if year %}\n{{ year }}{% endif %}\n", "  Owls & <b>\n\n\n1999\n"),
        ("{{ answers.text[0] }} {{ answers.text.1 }} {{ answers.items }}", "a b 2"),
        ("{% for text in answers.text %}{{ loop.index }}{{ text }}{% endfor %}", "1a2b"),
        ("{{ title | upper }}{% if gone or null or answers.gone.deeper %}!{% endif %}", "OWLS & <B>"),
        ("{{ gone | default('none') }} {{ answers.text | tojson }}", 'none ["a", "b"]'),
    ],
)
def test_a_template_makes_the_text(tmp_path, template, expected):
    record = {"title": "Owls & <b>", "year": 1999, "null": None, "answers": {"text": ["a", "b"], "items": 2}}
    assert texts(tmp_path, [record], template) == [expected]


def test_a_template_reads_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("title,body\nOwls,007\n")
    assert texts(tmp_path, [], "{{ title }}: {{ body }}", sources="a.csv") == ["Owls: 007"]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"b": {"c": "x"}}, "b.c"),
        ({"a": None}, "null"),
        ({"a": {"c": "x"}}, "'b'.*'c'"),
        ({"a": {"b": None}}, "a.b is absent or null"),
        ({"a": {"b": ["x"]}}, r"Use \| join"),
    ],
)
def test_printing_what_is_no_text_is_a_bad_record(tmp_path, record, cause):
    records = [{"a": {"b": "x"}}, record]
    with pytest.raises(InputError, match=f"chats.jsonl:2: .*{cause}"):
        texts(tmp_path, records, "{{ a.b }}")
    assert texts(tmp_path, records, "{{ a.b }}", clean={"bad_records": "skip", "max_bad_share": 0.5}) == ["x"]


def test_the_recipe_may_spell_special_tokens_and_the_corpus_only_with_parse_special(tmp_path):
    records, template = [{"a": "é</s>", "b": "s>"}], "<s>{{ a }}{{ '</s>' if b }}<{{ b }}"
    assert texts(tmp_path, records, template) == ["‹<s>›é</s>‹</s>›<s>"]
    assert texts(tmp_path, records, template, field={"parse_special": True}) == ["‹<s>›é‹</s>›‹</s>›‹<s>›"]
    assert texts(tmp_path, records, field={"column": "a", "parse_special": True}) == ["é‹</s>›"]


def test_only_the_corpuss_spellings_are_noted(tmp_path):
    fields = {"text": {"template": "<s><s><s>{{ a }}"}}
    assert build(tmp_path, chat_project(tmp_path, [{"a": "x"}], fields=fields))["notes"] == []
    (note,) = build(tmp_path, chat_project(tmp_path, [{"a": "x</s></s></s>"}], fields=fields))["notes"]
    assert "parse_special" in note


def test_rewriting_keeps_the_recipes_tokens_and_makes_none(tmp_path):
    def replaced(pattern, new):
        process = [{"kind": "replace", "pattern": pattern, "with": new}]
        return texts(tmp_path, [{"a": "owl </s>"}], "{{ a }}<s>{{ a }}", process=process)

    assert replaced("owl", "a heron") == ["a heron </s>‹<s>›a heron </s>"]
    assert replaced("</s>", "") == ["owl ‹<s>›owl "]
    with pytest.raises(InputError, match=r"chats.jsonl:1: .*changed the special tokens"):
        replaced("owl", "<s>")


@pytest.mark.parametrize(
    ("field", "problem"),
    [
        ({"template": "{text}"}, "uses no column"),
        ({"template": "{% if a %}"}, "not a valid template: line 1"),
        ({"template": "{{ a }}", "column": "a"}, "both column and template"),
        ({"template": "{% set end = '</s>' %}{{ a }}{{ end }}"}, "keeps </s> in a variable"),
    ],
)
def test_a_wrong_template_is_named(tmp_path, field, problem):
    with pytest.raises(InputError, match=f"recipe.yaml:.*fields.text.*{problem}"):
        texts(tmp_path, [{"a": "x"}], field=field)


@pytest.mark.parametrize(
    ("expression", "limit"),
    [("a.__class__.__name__", "sandbox forbids"), ("a * 2000000", "writes over"), ("a * 3000000000", "MiB of memory")],
)
def test_a_limit_fails_the_run_even_when_bad_records_are_skipped(tmp_path, expression, limit):
    clean = {"bad_records": "skip", "max_bad_share": 1}
    with pytest.raises(InputError, match=f"chats.jsonl:1: .*{limit}"):
        texts(tmp_path, [{"a": "x"}], f"{{{{ {expression} }}}}", clean=clean)
    (tmp_path / "own.jinja").write_text(f"{{% set a = messages[0].content %}}{{{{ {expression} }}}}{CHATML}")
    with pytest.raises(InputError, match=f"fields.messages: .*{limit}"):
        built(tmp_path, [chat("A", "B")], field={"chat_template": "own.jinja"}, clean=clean)


def test_a_template_that_does_not_end_is_stopped():
    def endless():
        environment, seconds, sandbox.SECONDS = sandbox.Sandbox(), sandbox.SECONDS, 0.05
        source = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
        try:
            with sandbox.limited(), sandbox.timed(0):
                sandbox.render(environment.from_string(source), {}, 0)
        finally:
            sandbox.SECONDS = seconds

    with pytest.raises(InputError, match="has not finished"):
        in_process(endless)
