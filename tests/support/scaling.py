"""Small corpora as large builds."""

from tokenmill.engine import bundles
from tokenmill.engine.performer import Performer
from tokenmill.stages import cut


def make_large(monkeypatch, groups=4):
    """From now on a few parts are a large build, in at most about so many groups."""
    monkeypatch.setattr(cut, "MOST_APART", 0)
    monkeypatch.setattr(bundles, "MOST_APART", 0)
    monkeypatch.setattr(cut, "_MOST_TASKS", groups * cut._TASKS_OF_A_GROUP)
    monkeypatch.setattr(Performer, "most_groups", groups)
