"""Which task reads the results of which, for the edges that the UI draws.

A group says itself which tasks made it. Any other result passes through the flow's own code, and is recognised by its
files when it turns up in the arguments of a later task. Nothing but the drawing depends on this.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tokenmill.core.storage.store import files_in
from tokenmill.engine.group import Group
from tokenmill.engine.step import Step

Tasks = frozenset[str]


class Lineage:
    def __init__(self) -> None:
        self._by_digest: dict[str, set[str]] = defaultdict(set)
        self._by_input_file: dict[str, Tasks] = {}
        self._untraceable: set[str] = set()
        self._unread: set[str] = set()

    def finished(self, task: str) -> None:
        self._unread.add(task)

    def started(self, after: Tasks) -> None:
        """Note that a task which reads the results of these has been submitted."""
        self._unread -= after

    def trace(self, result: object, tasks: Tasks) -> bool:
        """Note that these tasks made the files in a result. It is False if the result has no files."""
        files = list(files_in(result)) if tasks else []
        for file in files:
            self._by_digest[file.digest] |= tasks
        return bool(files)

    def read(self, result: object, tasks: Tasks, input_files: Iterable[str] = ()) -> None:
        """Note that the flow has read a result of these tasks.

        One without files is taken to be about the `input_files` that it was found in. Failing that, it is taken to be
        read by the next stage.
        """
        if tasks and not self.trace(result, tasks):
            named = dict.fromkeys(input_files, tasks)
            self._by_input_file |= named
            if not named:
                self._untraceable |= tasks

    def behind(self, value: object) -> Tasks:
        """The tasks that made the files in a value."""
        if not self._by_digest:
            return Tasks()
        return Tasks().union(*(self._by_digest.get(file.digest, ()) for file in files_in(value)))

    def behind_input_files(self, names: Iterable[str]) -> Tasks:
        return Tasks().union(*(self._by_input_file.get(name, ()) for name in names))

    def behind_step(self, step: Step[Any]) -> Tasks:
        found = [value.made_by if isinstance(value, Group) else self.behind(value) for value in vars(step).values()]
        return Tasks().union(*found) or self.behind_input_files(step.files)

    def take_untraceable(self) -> Tasks:
        tasks, self._untraceable = Tasks(self._untraceable), set()
        return tasks

    def take_unread(self) -> Tasks:
        """The tasks that no other has an edge from yet."""
        tasks, self._unread = Tasks(self._unread), set()
        return tasks
