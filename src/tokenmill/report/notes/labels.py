"""Notes on labels that are probably not what their author meant."""

from collections.abc import Iterator

from tokenmill.core.display import plural, some
from tokenmill.fields.label_maps import lookalikes
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release


def label_notes(build: Build, release: Release) -> Iterator[str]:
    for name, labels in release.manifest.labels.items():
        if groups := lookalikes(labels.names):
            spelt = some([" / ".join(map(repr, group)) for group in groups])
            yield (
                f"{sum(map(len, groups)):,} labels of {name} look like {plural(len(groups), 'value')} in several "
                f"spellings, and count as different: {spelt}. Correct the files. "
                f"With fields.{name}.names, any other spelling is refused."
            )
