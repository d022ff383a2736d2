"""How much of each `chat` or `tokens` field is trained, for the report and for `inspect`."""

from collections.abc import Iterator, Mapping

from tokenmill.core.blocks import Cell, Table
from tokenmill.core.display import plural, share
from tokenmill.shards.ledger import ROLES
from tokenmill.shards.manifest import Manifest

_WORDING = {
    "turns": "turns trained",
    **{role: f"messages: {role}" for role in ROLES},
    "tool_calls": "tool calls",
    "tools": "conversations with tools",
    "reasoning": "messages with reasoning",
    "reasoning_left_out": "messages whose reasoning the template leaves out",
    "text_left_out": "messages whose text beside a tool call the template leaves out",
    "empty_answers": "answers with no text, which are not trained",
    "cut": "conversations cut short by max_length",
    "unanswered": "conversations that end with a user's message",
}


def _trained(field: str, counts: Mapping[str, int]) -> str:
    trained, tokens = counts["trained"], counts["tokens"]
    return f"{field}: {share(trained, tokens)} of the tokens are trained, {trained:,} of {tokens:,}"


def loss_lines(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for field, counts in (manifest.loss or {}).items():
        yield "loss", _trained(field, counts) + (f", in {plural(counts['turns'], 'turn')}" if "turns" in counts else "")
        if cut := counts.get("cut"):
            yield "cut", f"{field}: {plural(cut, 'conversation')} lost turns to max_length"
        if roles := [f"{counts[role]:,} {role}" for role in ROLES if counts.get(role)]:
            yield "roles", f"{field}: {', '.join(roles)}"


def loss_gist(manifest: Manifest) -> str:
    shares = [share(counts["trained"], counts["tokens"]) for counts in (manifest.loss or {}).values()]
    return f"{' and '.join(shares)} of the tokens are trained"


def loss_tables(manifest: Manifest) -> Iterator[Table]:
    for field, counts in (manifest.loss or {}).items():
        rows: list[tuple[Cell, Cell]] = [("tokens", counts["tokens"]), ("tokens trained", counts["trained"])]
        rows += [(wording, counts[key]) for key, wording in _WORDING.items() if counts.get(key)]
        yield Table(["In the records kept", "count"], rows, f"{_trained(field, counts)}.")
