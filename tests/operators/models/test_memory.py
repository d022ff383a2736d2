"""Running out of memory: injected on either device, and real on a GPU."""

import numpy as np
import pytest
import torch

from tests.operators.models import plain, tiny
from tests.operators.models.test_values import TEXTS, values
from tokenmill.core.errors import TokenmillError
from tokenmill.operators.models import annotator
from tokenmill.operators.models.perplexity import Perplexities
from tokenmill.operators.models.reference import ModelSpec

ERRORS = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    torch.AcceleratorError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."),
]


@pytest.fixture
def spec(tmp_path, monkeypatch):
    monkeypatch.setitem(annotator.BATCH_TOKENS, "cuda", annotator.BATCH_TOKENS["cpu"])
    return ModelSpec(kind="perplexity", model=str(tiny.causal(tmp_path)))


def fail_if(monkeypatch, fails, error=ERRORS[0]):
    """Gives the list of the sizes of the batches that are tried. `fails` is asked with that."""
    sizes, forward = [], Perplexities.forward

    def cramped(self, ids, mask):
        sizes.append(ids.numel())
        if fails(sizes):
            raise error
        return forward(self, ids, mask)

    monkeypatch.setattr(Perplexities, "forward", cramped)
    return sizes


@tiny.DEVICES
@pytest.mark.parametrize("error", ERRORS)
def test_a_batch_is_halved_until_it_fits(spec, monkeypatch, device, error):
    sizes = fail_if(monkeypatch, lambda sizes: sizes[-1] > 200, error)
    np.testing.assert_allclose(values(spec, TEXTS, device), plain.perplexities(spec.model, TEXTS), rtol=1e-3)
    assert [size for size in sizes if size > 200] == [1024, 512, 256]


def test_a_row_that_never_fits_is_named_and_another_error_is_not_taken_for_memory(spec, monkeypatch):
    fail_if(monkeypatch, lambda sizes: sizes[-1] > 10)
    with pytest.raises(TokenmillError, match=r"a single row of 64 tokens\. Set a lower max_tokens"):
        values(spec)
    sizes = fail_if(monkeypatch, bool, torch.AcceleratorError("CUDA error: an illegal memory access was encountered"))
    with pytest.raises(torch.AcceleratorError):
        values(spec)
    assert len(sizes) == 1


@tiny.DEVICES
def test_batches_grow_back_within_a_part_and_for_the_next(spec, monkeypatch, device):
    sizes = fail_if(monkeypatch, lambda sizes: len(sizes) <= 4)
    values(spec, ["x" * 63] * 128, device)
    assert sizes == [1024, 512, 256, 128, *[64] * 64, *[1024] * 4]
    sizes.clear()
    values(spec, ["a", "b", "c"], device)
    sizes.append(0)
    values(spec, ["x" * 63] * 16, device)
    assert sizes[-2:] == [0, 1024]


@tiny.DEVICES
def test_a_single_row_gets_smaller_blocks_of_logits(spec, monkeypatch, device):
    texts, linear = ["The wheel turns, and twelve sacks fill."], torch.nn.functional.linear
    expected = values(spec, texts, device)

    def cramped(states, weight, bias=None):
        if states[..., 0].numel() * len(weight) > 4000:
            raise ERRORS[0]
        return linear(states, weight, bias)

    monkeypatch.setattr(torch.nn.functional, "linear", cramped)
    np.testing.assert_allclose(values(spec, texts, device), expected, rtol=1e-5)


@pytest.mark.parametrize("error", ERRORS)
def test_a_model_that_does_not_fit_is_named(spec, monkeypatch, error):
    def failing(*_):
        raise error

    monkeypatch.setattr(Perplexities, "_probe", failing)
    with pytest.raises(TokenmillError, match="does not fit in the machine's memory"):
        values(spec)


@pytest.mark.gpu
@tiny.NEEDS_GPU
@pytest.mark.parametrize(("vocabulary", "texts"), [(259, TEXTS * 30), (50_000, ["x" * 2000])])
def test_a_gpu_that_is_short_of_memory_goes_on(tmp_path, vocabulary, texts):
    sizes = {"n_embd": 1024, "n_layer": 1, "n_head": 8, "n_positions": 2048, "vocab_size": vocabulary}
    tiny.save(tmp_path, "GPT2LMHeadModel", **sizes, initializer_range=0.02)
    spec = ModelSpec(kind="perplexity", model=str(tmp_path))
    expected = values(spec, texts, "cuda")
    torch.cuda.empty_cache()
    failures, room = torch.cuda.memory_stats()["num_ooms"], torch.cuda.memory_reserved() + 200 * 2**20
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        np.testing.assert_allclose(values(spec, texts, "cuda"), expected, rtol=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
