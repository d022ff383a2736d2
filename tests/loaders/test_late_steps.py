"""With lanes and weights, a late step is reached by whole passes of each source."""

from itertools import islice

import pytest

import tokenmill
from tests.support.building import build
from tests.support.projects import LAYOUTS, project


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, "blocks", False])
def test_skipping_equals_walking(tmp_path, shuffle):
    sources = [{"path": "raw/000.jsonl", "weight": 3}, {"path": "raw/00[123].jsonl", "weight": 1}]
    build(tmp_path, project(tmp_path, 4, 8, sources=sources, layout=LAYOUTS["lanes"]))
    dataset = tokenmill.open(tmp_path / "out")

    def after(*skips):
        batches = dataset.batches(3, shuffle=shuffle, epochs=None)
        for steps in skips:
            batches.skip(steps)
        return batches

    walked = [batch["index"].tolist() for batch in islice(after(), 3 * len(dataset))]
    for step in range(5, len(walked), 7):
        assert next(after(5, step - 5))["index"].tolist() == walked[step]
    assert after(10**12, 1).state_dict() == after(10**11, 9 * 10**11 + 1).state_dict()
