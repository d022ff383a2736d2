"""Which GPUs count, and what a model computes in."""

import numpy as np
import pytest
import torch

from tests.operators.models import plain, tiny
from tokenmill.core.ragged import Texts
from tokenmill.operators import models
from tokenmill.operators.base import Context
from tokenmill.operators.models import devices
from tokenmill.operators.models.operators import Perplexity

TEXTS = ["The mill is old.", "Its wheel still turns."]


@pytest.mark.parametrize(
    ("error", "usable"),
    [("CUDA error: no kernel image is available for execution on the device", False), ("CUDA out of memory", True)],
)
def test_a_gpu_that_torch_lists_must_also_run_a_kernel(monkeypatch, error, usable):
    def failing(*_, **__):
        raise RuntimeError(error)

    monkeypatch.setattr(devices, "_has_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", failing)
    assert models.local_gpu() is usable


def test_precision_decides_the_values_and_is_in_the_key(tmp_path):
    folder, values, keys = str(tiny.causal(tmp_path)), {}, {}
    for precision in (None, "float32", "bfloat16"):
        operator = Perplexity(model=folder, precision=precision)
        values[precision] = models.annotate(
            operator.spec, models.resolve_model(operator.spec, "."), Texts.of(TEXTS), "cpu"
        )
        keys[precision] = operator.resolve(Context(".", 0, ("text",))).key()
    assert len(set(keys.values())) == 3
    np.testing.assert_allclose(values["float32"], plain.perplexities(folder, TEXTS), rtol=1e-3)
    np.testing.assert_array_equal(values[None], values["float32"])
    np.testing.assert_allclose(values["bfloat16"], values["float32"], rtol=0.1)
    assert (values["bfloat16"] != values["float32"]).all()
