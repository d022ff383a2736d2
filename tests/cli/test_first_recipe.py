"""`init` writes a recipe that trains the right tokens for every shape that it knows, and refuses the others."""

import csv
import json
import re
import shutil

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.chats import TOOLS, chat, marked_rows, save_tokenizer
from tests.support.projects import sentences, texts_in
from tests.support.running import in_process
from tokenmill.core.errors import InputError
from tokenmill.recipe.columns import columns_of
from tokenmill.recipe.shapes import UnknownShape, reading_for
from tokenmill.recipe.survey import survey
from tokenmill.sources import find_files
from tokenmill.sources.settings import Source
from tokenmill.stages.first_recipe import first_recipe

Q, A, B = "Who is it", "The miller", "Not a soul"
ASK, GOOD, BAD = chat(Q), chat(Q, A)[1:], chat(Q, B)[1:]
SHAREGPT = [{"from": "human", "value": Q}, {"from": "gpt", "value": A}]
SFT = {"messages": f"user:{Q}|assistant:[{A}]"}
PAIR = {"chosen": f"user:{Q}|assistant:[{A}]", "rejected": f"user:{Q}|assistant:[{B}]"}
JUDGED = SFT | {"label": "false"}
PROMPT = {"prompt": f"user:{Q}"}
WITH_INPUT = {"messages": f"user:{Q}\nAt the door|assistant:[{A}]"}
TRANSCRIPT = f"\n\nHuman: {Q}\n\nAssistant:"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drafted(*paths):
    return first_recipe(paths or ["raw"], "out", None).text


def built(folder, *overrides):
    (folder / "recipe.yaml").write_text(drafted(), "utf-8")
    save_tokenizer(folder / "tokenizer")
    changes = "splits={}", "tokenizer={path: tokenizer}", "layout={kind: records}", *overrides
    return build(folder, folder / "recipe.yaml", *changes)


def shown(folder):
    """Each field of the first record. A conversation is `role:text|role:[trained text]`."""
    dataset, found = tokenmill.open(folder / "out"), {}
    for name, value in dataset[0].items():
        if name in dataset.labels:
            found[name] = dataset.labels[name][value]
        elif name in dataset.tokenizers:
            is_masked = f"{name}_loss_mask" in dataset[0]
            text = marked_rows(folder / "out", name)[0] if is_masked else dataset.tokenizer.decode(value)
            text = re.sub(r"<\|im_end\|>|[‹›]", "", text).replace("[[", "[").replace("]]", "]").removesuffix("</s>")
            turns = re.findall(r"<\|im_start\|>(\w+)\n(.*?)\n(?=<\|im_start\|>|$)", text, re.DOTALL)
            found[name] = "|".join(map(":".join, turns)) or text
    return found


KNOWN = {
    "messages": ({"messages": ASK + GOOD, "parallel_tool_calls": False}, SFT),
    "messages beside their prompt": ({"prompt": Q, "messages": ASK + GOOD}, SFT),
    "sharegpt": ({"conversations": SHAREGPT}, SFT),
    "any name": ({"dialog": {"turns": SHAREGPT}}, SFT),
    "as json": ({"messages": json.dumps(ASK + GOOD)}, SFT),
    "alpaca": ({"instruction": Q, "input": "At the door", "output": A, "text": f"### {Q} ### {A}"}, WITH_INPUT),
    "alpaca with history": (
        {"instruction": Q, "input": "", "output": A, "system": "Be brief", "history": [["Hi", "Hello"]]},
        {"messages": f"system:Be brief|user:Hi|assistant:[Hello]|{SFT['messages']}"},
    ),
    "dolly": ({"instruction": Q, "context": "At the door", "response": A}, WITH_INPUT),
    "orca": ({"system_prompt": "S", "question": Q, "response": A}, {"messages": f"system:S|{SFT['messages']}"}),
    "capitals": ({"Question": Q, "Answer": A}, SFT),
    "completion": ({"prompt": Q, "completion": A}, SFT),
    "completion as messages": ({"prompt": ASK, "completion": GOOD}, SFT),
    "completion after messages": ({"messages": ASK, "response": A}, SFT),
    "completion after an earlier answer": (
        {"prompt": chat("Hi", "Hello", Q), "completion": GOOD},
        {"messages": f"user:Hi|assistant:Hello|{SFT['messages']}"},
    ),
    "completion of two turns": (
        {"prompt": ASK, "completion": chat(Q, B, Q, A)[1:]},
        {"messages": f"{PAIR['rejected']}|{SFT['messages']}"},
    ),
    "prompt beside its solution": ({"prompt": ASK, "solution": "42"}, PROMPT),
    "swift pair": ({"query": Q, "response": A, "rejected_response": B}, PAIR),
    "prompt": ({"prompt": Q}, PROMPT),
    "prompt as messages": ({"prompt": ASK}, PROMPT),
    "openai reinforcement": ({"messages": ASK, "compliant": "yes"}, PROMPT),
    **{
        f"pair with {key}": ({key: Q, "chosen": A, "rejected": B}, PAIR)
        for key in ("prompt", "question", "instruction")
    },
    "pair as messages": ({"prompt": ASK, "chosen": GOOD, "rejected": BAD}, PAIR),
    "pair of replies": ({"question": Q, "chosen": GOOD, "rejected": BAD}, PAIR),
    "pair in sharegpt": ({"conversations": SHAREGPT[:1], "chosen": SHAREGPT[1], "rejected": BAD[0]}, PAIR),
    "implicit pair": ({"chosen": ASK + GOOD, "rejected": ASK + BAD}, PAIR),
    "repeated prompt": ({"prompt": Q, "chosen": ASK + GOOD, "rejected": ASK + BAD, "messages": ASK + GOOD}, PAIR),
    "repeated messages": ({"prompt": ASK, "chosen": ASK + GOOD, "rejected": ASK + BAD}, PAIR),
    "repeated text": ({"prompt": Q, "chosen": f"{Q} {A}", "rejected": f"{Q} {B}"}, PAIR),
    "implicit text": ({"chosen": f"{Q} {A}", "rejected": f"{Q} {B}"}, {"chosen": f"{Q} {A}", "rejected": f"{Q} {B}"}),
    "openai pair": (
        {"input": {"messages": ASK, "tools": TOOLS}, "preferred_output": GOOD, "non_preferred_output": BAD},
        {name: f"tools:{json.dumps(TOOLS)}|{text}" for name, text in PAIR.items()},
    ),
    "unpaired": ({"prompt": Q, "completion": A, "label": False}, JUDGED),
    "unpaired as messages": ({"prompt": ASK, "completion": GOOD, "label": False}, JUDGED),
    "unpaired whole": ({"messages": ASK + GOOD, "kto_tag": False}, JUDGED),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KNOWN)
def test_a_known_shape_trains_its_answer_after_its_prompt(tmp_path, name):
    record, wanted = KNOWN[name]
    write_jsonl(tmp_path / "raw/a.jsonl", [record])
    built(tmp_path)
    assert shown(tmp_path) == wanted


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": Q, "completions": [A, B], "labels": [True, False]}, "stepwise"),
        ({"post": {"text": Q, "replies": [{"text": A, "replies": []}]}}, "tree of replies"),
        ({"text": Q, "role": "prompter", "parent_id": None}, "tree of replies"),
        ({"ask": Q, "chosen": A, "rejected": B}, "no column is known as their prompt"),
        ({"chosen": GOOD, "rejected": BAD}, "no column is known as their prompt"),
        ({"ask": Q, "output": A}, "no column is known as their prompt"),
        ({"q": Q, "a": f"{A} " * 50}, "'q' and 'a' each hold text"),
        ({"question": Q, "choices": [A, B], "answer": "A"}, "'choices' may belong"),
        ({"prompt": Q, "completion": A, "label": "bad"}, "not true or false"),
        ({"prompt": Q, "response": B, "helpfulness": 0}, "'helpfulness' rates its answers"),
        ({"prompt": chat(Q, B, Q), "completion": chat(Q, B, Q, A)[1:]}, "answers not to train"),
        ({"prompt": TRANSCRIPT, "completion": A}, "transcripts"),
        ({"first": ASK + GOOD, "second": ASK + BAD}, "could each be the one"),
        ({"data": [{"context": Q}]}, r"records: data\.\*"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}, *GOOD]}, "1 of 1 .*only text is read"),
    ],
)
def test_any_other_is_refused_with_its_columns(tmp_path, record, cause):
    write_jsonl(tmp_path / "raw/a.jsonl", [record])
    with pytest.raises(InputError, match=f"cannot tell.*{cause}") as error:
        drafted()
    assert all(repr(key) in str(error.value) for key in record)


NAMES = st.sampled_from(
    ["prompt", "chosen", "rejected", "messages", "label", "input", "output", "text", "history", "x"]
)
VALUES = st.sampled_from([Q, "", None, 1, True, [], [A], [[Q, A]], {"x": Q}, ASK, GOOD, GOOD[0], ASK + GOOD, "[{}]"])


@given(st.lists(st.dictionaries(NAMES, VALUES) | VALUES, min_size=1, max_size=3))
def test_any_records_give_a_reading_of_their_own_columns_or_a_refusal(records):
    try:
        reading = reading_for(columns := columns_of(records), is_table=False)
    except UnknownShape:
        return
    assert reading is None or reading.fields.keys() == reading.task.fields.keys()
    assert reading is None or all(column in columns or column.path == "input" for column in reading.used)


@pytest.mark.slow
def test_a_source_for_each_shape_and_split_and_what_is_left_out(tmp_path):
    for number in range(3):
        write_jsonl(tmp_path / f"raw/train-{number}.jsonl", [{"id": number, "instruction": Q, "output": f"{number}"}])
    write_jsonl(
        tmp_path / "raw/test-0.jsonl", [{"instruction": Q, "output": B, "a\nb": 1, "meta": {"url": "u", "n": 1}}]
    )
    write_jsonl(tmp_path / "raw/more/a.jsonl", [{"conversations": SHAREGPT, "score": 2}])
    write_jsonl(tmp_path / "raw/scores.jsonl", [{"id": "https://example.org/a-long-name", "score": 0.5}])
    assert built(tmp_path)["rows"] == {"train": 4, "test": 1}
    recipe = yaml.safe_load(text := drafted())
    assert [(source["path"], source["split"]) for source in recipe["sources"]] == [
        ("raw/more/a.jsonl", "train"),
        ("raw/train-*.jsonl", "train"),
        ("raw/test-0.jsonl", "test"),
    ]
    assert (recipe["carry"], "splits" in recipe) == (["id", "meta.url"], False)
    assert re.findall("# not read: (.*)", text) == ["'score'", r"'a\nb', 'meta.n'"]
    assert "# left out, for having no text: raw/scores.jsonl\n" in text


def test_each_source_trains_its_own_answers(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"prompt": chat(Q, B, Q), "completion": GOOD}])
    write_jsonl(tmp_path / "raw/b.jsonl", [{"messages": chat("Hi", "Hello", Q, A)}])
    built(tmp_path)
    assert sorted(row.count("[[") for row in marked_rows(tmp_path / "out")) == [1, 2]


def test_a_prompts_solution_is_carried(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"id": 1, "prompt": ASK, "solution": "42"}])
    assert yaml.safe_load(drafted())["carry"] == ["solution", "id"]


def test_of_many_shards_only_some_are_looked_at(tmp_path):
    for number in range(100):
        write_jsonl(tmp_path / f"raw/{number:03}.jsonl", [{"text" if number < 70 else "body": Q}])
    found = survey(find_files(source := Source(path="raw"), str(tmp_path), exclude=(), workers=1).files, source)
    assert [len(group.files) for group in found.groups] == [70, 30]
    assert found.looked_at < 20


def test_shapes_for_different_trainers_are_refused(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [KNOWN["completion"][0]])
    write_jsonl(tmp_path / "raw/b.jsonl", [KNOWN["implicit pair"][0]])
    with pytest.raises(InputError, match=r"conversations in raw/a.jsonl; preference pairs in raw/b.jsonl"):
        drafted()


def test_a_few_bad_records_are_skipped_and_named(tmp_path):
    write_jsonl(
        tmp_path / "raw/a.jsonl", [{"messages": chat(text, A)} for text in sentences(20)] + [{"messages": GOOD}]
    )
    assert built(tmp_path)["records"]["dropped"] == {"bad_record": 1}
    assert "1 of 21 sampled records are bad, such as raw/a.jsonl:21" in drafted()


def test_a_table_without_a_header_keeps_its_first_row(tmp_path):
    texts = [f"{text} at the mill" for text in sentences(30)]
    (tmp_path / "raw").mkdir()
    with (tmp_path / "raw/a.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows((text, "ab"[number % 2]) for number, text in enumerate(texts))
    built(tmp_path)
    assert texts_in(tmp_path / "out") == texts


@pytest.mark.parametrize(
    ("name", "fields", "count"),
    [
        ("chat/dpo_en_demo.json.gz", ["chosen", "rejected"], 300),
        ("chat/v1_dpo_demo.jsonl", ["chosen", "rejected"], 10),
        ("chat/kto_en_demo.json", ["messages", "label"], 60),
        ("chat/oaast_sft_zh.json", ["messages"], 100),
        ("chat/reason_tool_use_demo_50.jsonl", ["messages"], 50),
        ("nested/dolma", ["text"], 10),
    ],
)
def test_real_files(tmp_path, public, name, fields, count):
    path = public / "data" / name
    (tmp_path / "raw").mkdir()
    (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / "raw" / path.name)
    assert built(tmp_path)["records"] == {"read": count, "kept": count, "dropped": {}}
    assert list(found := shown(tmp_path)) == fields
    assert all(re.search(r"user:.+\|assistant:\[", found[one], re.DOTALL) for one in set(fields) - {"text", "label"})


def test_openassistants_trees_are_refused_and_no_recipe_is_left(tmp_path, public):
    error = in_process("init", public / "data/chat/oasst_trees.jsonl", cwd=tmp_path, status=2).stderr
    assert re.search("tree of replies.*'prompt.replies'.*`function`", error)
    assert list(tmp_path.iterdir()) == []
