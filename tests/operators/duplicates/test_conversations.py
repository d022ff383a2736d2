"""Which conversations, and which given ids, are copies of each other."""

import json

from tests.support.building import build
from tests.support.chats import chat, chat_project
from tests.support.curating import prose, reasons, records


def said(role, content, **keys):
    return {"role": role, "content": content, **keys}


def test_near_dedup_does_not_compare_the_system_message(tmp_path):
    rules, others = said("system", prose(0, 60)), said("developer", prose(1, 60))
    chats = [chat(rules, prose(seed, 2), prose(-seed, 2)) for seed in range(2, 12)]
    chats.append(chat(others, prose(2, 2), prose(-2, 2) + " Enjoy."))
    build(tmp_path, chat_project(tmp_path, chats, process=["near_dedup"]))
    assert reasons(tmp_path) == {11: "near_dedup"}


def test_dedup_tells_apart_what_teaches_something_else(tmp_path):
    def calling(call_id, arguments):
        call = {"id": call_id, "type": "function", "function": {"name": "grind", "arguments": arguments}}
        return chat("Go", said("assistant", "Grinding", tool_calls=[call]))

    plain = chat("Hi", "Hello", "More", "No")
    distinct = [
        chat("Hi", said("assistant", "Hello", weight=0), "More", "No"),
        plain,
        chat(said("system", "Hi"), "Hello", said("user", "More"), "No"),
        {"messages": plain, "tools": [{"type": "function", "function": {"name": "grind"}}]},
        calling("a", {"sacks": 2, "fine": True}),
    ]
    copies = [
        chat({"content": "Hi", "role": "user", "sent": "noon"}, said("assistant", "Hello", weight=1), "More", "No"),
        calling("b", json.dumps({"sacks": 2, "fine": True})),
    ]
    build(tmp_path, chat_project(tmp_path, distinct + copies, field={"tools": "tools"}, clean={"dedup": True}))
    assert reasons(tmp_path) == {6: "duplicate", 7: "duplicate"}


def test_a_held_out_conversation_leaves_train_whatever_its_weights(tmp_path):
    recipe = chat_project(tmp_path, [chat("Hi", said("assistant", "Hello", weight=0), "More", "No"), chat("a", "b")])
    (tmp_path / "test.jsonl").write_text(json.dumps({"messages": chat("Hi", "Hello", "More", "No")}))
    build(tmp_path, recipe | {"sources": ["chats.jsonl", {"path": "test.jsonl", "split": "test"}]})
    assert reasons(tmp_path) == {1: "held_out"}


def test_equal_ids_with_another_loss_mask_are_another_record(tmp_path):
    rows = [{"ids": [1, 2, 3], "mask": mask} for mask in ([0, 0, 1], [0, 1, 1], [0, 1, 1])]
    build(tmp_path, records(tmp_path, rows, ["dedup"], fields={"ids": {"kind": "tokens", "loss_mask": "mask"}}))
    assert reasons(tmp_path) == {3: "dedup"}
