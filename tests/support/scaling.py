"""Small corpora as large builds."""

from tokenmill.engine import grouping
from tokenmill.stages import cut


def make_large(monkeypatch, groups=4):
    """From now on a few parts are a large build, in at most about so many groups."""
    monkeypatch.setattr(grouping, "MAX_UNGROUPED_PARTS", 0)
    monkeypatch.setattr(grouping, "MAX_TASKS", groups * cut._PASSES)
    monkeypatch.setattr(grouping, "most_groups", lambda workers: groups)
