"""Which GPUs count, and what a model computes in."""

from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.operators.models import plain, tiny
from tokenmill.core.ragged import Texts
from tokenmill.operators import models
from tokenmill.operators.base import Context
from tokenmill.operators.models import devices
from tokenmill.operators.models.operators import Classifier, Perplexity

TEXTS = ["The mill is old.", "Its wheel still turns."]


def scores(operator, device):
    return models.annotate(operator.spec, models.resolve_model(operator.spec, "."), Texts.of(TEXTS), device)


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


@tiny.DEVICES
def test_precision_is_float32_unless_it_is_set_and_is_in_the_key(tmp_path, device):
    folder, values, keys = str(tiny.causal(tmp_path)), {}, {}
    for precision in (None, "float32", "bfloat16"):
        operator = Perplexity(model=folder, **{"precision": precision} if precision else {})
        values[precision] = scores(operator, device)
        keys[precision] = operator.resolve(Context(".", 0, ("text",))).key()
    assert keys[None] == keys["float32"] != keys["bfloat16"]
    np.testing.assert_allclose(values[None], plain.perplexities(folder, TEXTS), rtol=1e-3)
    np.testing.assert_allclose(values["bfloat16"], values["float32"], rtol=0.1)
    assert (values["bfloat16"] != values["float32"]).all()


@tiny.DEVICES
@pytest.mark.parametrize(
    ("architecture", "bias", "kind"),
    [
        ("PhiForCausalLM", "lm_head.bias", Perplexity),
        ("BertForSequenceClassification", "classifier.bias", partial(Classifier, label=0)),
    ],
)
def test_large_logits_are_not_rounded_to_bfloat16(tmp_path, device, architecture, bias, kind):
    """Adding one number to all logits changes no probability. At 1,024, bfloat16 has steps of 8."""
    found = []
    for shift in (0, 1024):
        weights = tiny.save(tmp_path / str(shift), architecture, **tiny.BERT) / "model.safetensors"
        saved = {name: tensor.clone() for name, tensor in load_file(weights).items()}
        save_file(saved | {bias: saved[bias] + shift}, weights, {"format": "pt"})
        found.append(scores(kind(model=str(weights.parent), precision="bfloat16"), device))
    np.testing.assert_allclose(*found, rtol=1e-3)
