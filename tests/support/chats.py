"""Small tokenizers with chat templates, conversations, and rows as text with their trained stretches in brackets."""

import json
import re
from functools import cache
from importlib.metadata import distribution
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec
import tokenizers
from tokenizers import AddedToken, decoders, models, pre_tokenizers, trainers

import tokenmill
from tests.support.building import build, write_jsonl
from tokenmill.core.processes import in_process
from tokenmill.core.ragged import Texts
from tokenmill.fields.chat.encoding import ChatEncoder
from tokenmill.fields.chat.field import ChatField
from tokenmill.fields.chat.messages import Conversation
from tokenmill.fields.chat.rendering import render_conversations
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.bpe.splits import STAGES
from tokenmill.tokenizers.settings import FileSpec

CHATML = """\
{%- if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}
{%- for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name."}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "THEIRS9", "parameters": PARAMETERS}}]

_SPECIAL = re.compile(
    r"<[|｜][^<>\s'\"{}]+>|<\w+\|>|\[/?[A-Z_]{3,}\]|\[gMASK\]|<(?:start|end)_of_\w+>|<(?:sop|image)>"
    r"|</?(?:assistant|user|system)>"
)
_ADDED = re.compile(r"</?(?:think|tool_call|tool_response|arg_key|arg_value|function_calls)>")
_WORDS = "user assistant system tool: Hello there.\n\nWhat is the weather? It is sunny, and the sky is blue.\n\n\n"


@cache
def _trained(kind):
    if kind == "bytes":
        tokenizer = tokenizers.Tokenizer(models.BPE())
        split = pre_tokenizers.Split(tokenizers.Regex(STAGES["gpt2"][0]), "isolated")
        byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([split, byte_level]), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer = tokenizers.Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
        tokenizer.decoder, alphabet = decoders.Sequence(steps), []
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(re.split(r"(\n+)", _WORDS), trainer)
    definition = json.loads(tokenizer.to_str())
    vocab = definition["model"]["vocab"]
    if kind != "bytes":
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    return json.dumps(definition)


def save_tokenizer(folder, template=CHATML, kind="bytes", *, rstrip=False, **config):
    """Save a BPE over `bytes`, or with `metaspace`, that has the tokens which a template seems to use."""
    tokenizer, source = tokenizers.Tokenizer.from_str(_trained(kind)), template or CHATML
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template, **config}
    special = dict.fromkeys(["<s>", "</s>", config["eos_token"], *_SPECIAL.findall(source)])
    tokenizer.add_special_tokens([AddedToken(token, rstrip=rstrip, normalized=False) for token in special])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in dict.fromkeys(_ADDED.findall(source))])
    Path(folder).mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
    return tokenizer


def published_templates():
    """The chat templates that TRL ships, by name."""
    folder = Path(distribution("trl").locate_file("trl/chat_templates"))
    return {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.jinja"))}


def chat(*texts):
    """A user and an assistant take turns. A dict is a message as it is."""
    messages = []
    for text in texts:
        role = "assistant" if messages and messages[-1]["role"] in ("user", "tool") else "user"
        messages.append(text if isinstance(text, dict) else {"role": role, "content": text})
    return messages


def chat_project(folder, records, template=CHATML, *, field=None, **keys):
    """A recipe with the chat field `messages`. A record that is a list is its messages."""
    if not Path(folder, "tokenizer").exists():
        save_tokenizer(Path(folder, "tokenizer"), template)
    write_jsonl(Path(folder, "chats.jsonl"), [{"messages": one} if isinstance(one, list) else one for one in records])
    recipe = {
        "sources": "chats.jsonl",
        "tokenizer": {"path": "tokenizer/tokenizer.json"},
        "layout": {"kind": "records"},
    }
    return recipe | {"fields": {"messages": {"kind": "chat", **(field or {})}}} | keys


def marked(library, ids, mask):
    """Tokens as text. Added tokens are in ‹ and ›, and trained stretches in [[ and ]]."""
    added, text = library.get_added_tokens_decoder(), ""
    for trained, stretch in groupby(zip(map(int, ids), mask, strict=True), lambda pair: bool(pair[1])):
        shown = ""
        for is_added, run in groupby((token for token, _ in stretch), added.__contains__):
            if is_added:
                shown += "".join(f"‹{added[token].content}›" for token in run)
            else:  # after another token, so that no decoder strips a space
                shown += library.decode([library.token_to_id("a"), *run])[1:]
        text += f"[[{shown}]]" if trained else shown
    return text


def marked_rows(output, field="messages"):
    """Each row of a dataset of records."""
    library = tokenizers.Tokenizer.from_file(str(Path(output, "current/tokenizer/tokenizer.json")))
    return [marked(library, row[field], row[f"{field}_loss_mask"]) for row in tokenmill.open(output)]


def built(folder, records, template=CHATML, **keys):
    """The marked rows of `chat_project`."""
    build(folder, chat_project(folder, records, template, **keys))
    return marked_rows(Path(folder, "out"))


def trained_in(row):
    """A marked row's trained stretches, as plain text."""
    return [re.sub("[‹›]", "", stretch) for stretch in re.findall(r"\[\[(.*?)\]\](?!\])", row, re.DOTALL)]


class Outcome(NamedTuple):
    ids: list
    mask: list
    fault: str | None


def with_tools(messages):
    return TOOLS if any("tool_calls" in message for message in messages) else None


def outcomes(folder, conversations, own_variables=(), **keys):
    """Of rendering and encoding alone, with the tokenizer in a folder."""
    files = kinds.obtain(FileSpec(path="tokenizer.json"), str(folder))
    encoder = ChatEncoder(kinds.load_tokenizer(files), files["tokenizer.json"])
    details = Texts.from_bytes(
        [msgspec.json.encode(Conversation(one, with_tools(one), dict(own_variables))) for one in conversations]
    )
    rules = ChatField(**keys).settings(".").rules(files)
    rendered = in_process(render_conversations, rules, details, encoder.split_at)
    encoded = encoder.encode(rendered)
    for row, ids in enumerate(encoded.ids.tolist()):
        turns = encoded.turns[row].reshape(-1, 2).tolist()
        mask = [any(start <= at < stop for start, stop in turns) for at in range(len(ids))]
        yield Outcome(ids, mask, (encoded.faults | rendered.faults).get(row))
