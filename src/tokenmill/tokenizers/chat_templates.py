"""The chat templates among a saved tokenizer's files, and the tokens that they control a model with."""

import json
import re
from collections.abc import Collection, Iterable

from tokenmill.tokenizers.base import AddedToken, Files
from tokenmill.tokenizers.export import CHAT_TEMPLATE, CONFIG
from tokenmill.tokenizers.saved import json_bytes

DISPLACED = "chat_template.displaced"
"""Where a recipe's template has taken the place of CHAT_TEMPLATE: the file that was there, or an empty one."""

_ROLE = re.compile(r"system|developer|user|assistant|tool|ipython|observation|function", re.IGNORECASE)


def chat_templates_in(files: Files) -> dict[str, str]:
    """By name. As in transformers, a file of its own wins over the config."""
    if CHAT_TEMPLATE in files:
        return {"default": str(files[CHAT_TEMPLATE], "utf-8-sig")}
    listed = json.loads(files.get(CONFIG, b"{}")).get("chat_template") or {}
    if isinstance(listed, list):
        listed = {entry.get("name"): entry.get("template") for entry in listed if isinstance(entry, dict)}
    named = listed if isinstance(listed, dict) else {"default": listed}
    return {name: source for name, source in named.items() if isinstance(source, str)}


def with_chat_template(files: Files, source: str | None) -> Files:
    """The files with a recipe's template. With None, they are as they were before they had one."""
    files = dict(files)
    if DISPLACED in files:
        del files[CHAT_TEMPLATE]
        if own := files.pop(DISPLACED):
            files[CHAT_TEMPLATE] = own
    if source is None or chat_templates_in(files) == {"default": source}:
        return files
    return files | {CHAT_TEMPLATE: source.encode(), DISPLACED: files.get(CHAT_TEMPLATE, b"")}


def with_own_template(files: Files, source: str) -> Files:
    """The files with this as the tokenizer's one template, for good."""
    files = with_chat_template(files, None) | {CHAT_TEMPLATE: source.encode()}
    if "chat_template" in (config := json.loads(files.get(CONFIG, b"{}"))):
        files[CONFIG] = json_bytes({key: value for key, value in config.items() if key != "chat_template"})
    return files


def is_markup(token: str) -> bool:
    """An added token that is a run of spaces or a plain word is there to save tokens, and controls nothing."""
    return re.search(r"[^\w\s▁]", token) is not None


def control_tokens(added: Iterable[AddedToken], templates: Collection[str]) -> set[str]:
    """The added tokens that are not special, but that these templates may write, such as `<tool_call>`.

    A template can build a token from pieces, as in `'<|' + role + '|>'`, so those that name a role always count.
    """
    markup = (token.content for token in added if templates and not token.special and is_markup(token.content))
    return {token for token in markup if _ROLE.search(token) or any(token in source for source in templates)}
