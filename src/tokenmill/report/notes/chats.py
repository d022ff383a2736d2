"""Notes on conversations: what their renderings lack, and answers that are missing."""

from collections.abc import Iterator

from tokenmill.core.display import plural
from tokenmill.fields.chat.field import ChatField
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release

_MOST_UNANSWERED = 0.5


def chat_notes(build: Build, release: Release) -> Iterator[str]:
    kept = plural(release.manifest.ledger.records.kept, "conversation")
    for name, counts in (release.manifest.loss or {}).items():
        if not isinstance(field := build.recipe.fields[name], ChatField):
            continue
        if not isinstance(field.tools, bool | None) and not counts["tools"]:
            yield (
                f"None of the {kept} of {name} was rendered with tools. Either no record has any in the column "
                f"{field.tools!r}, or the template ignores them. Check fields.{name}.tools and its chat_template."
            )
        if not isinstance(field.system, bool | None) and not counts["system"]:
            yield (
                f"None of the {kept} of {name} has a system message: the column {field.system!r} is always absent or "
                f"empty. Check fields.{name}.system."
            )
        if counts["reasoning_left_out"] and not counts["reasoning"]:
            yield (
                f"The chat template leaves out the reasoning of all {plural(counts['reasoning_left_out'], 'message')} "
                f"of {name} that have any. To train on it, set fields.{name}.chat_template to one that prints it."
            )
        if count := counts["text_left_out"]:
            yield (
                f"The chat template leaves out the text beside the tool calls of {plural(count, 'message')} of {name}. "
                f"To train on it, set fields.{name}.chat_template to one that prints it."
            )
        if (count := counts["unanswered"]) > _MOST_UNANSWERED * release.manifest.ledger.records.kept:
            yield (
                f"{count:,} of the {kept} of {name} end with a user's message, which is not trained. A plain string "
                f"that follows an answer is a user's. Check the roles, or fields.{name}.columns."
            )
