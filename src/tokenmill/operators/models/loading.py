"""Loading a model's files into transformers: safetensors only, no code from the model, and no weight left random."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoTokenizer, activations
from transformers.utils import logging

from tokenmill.core.errors import InputError
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.devices import is_out_of_memory
from tokenmill.operators.models.reference import Precision

_SAFE = {"local_files_only": True, "trust_remote_code": False}


def load(copy: Copy, auto: Any, device: str, precision: Precision) -> tuple[Any, Any]:
    """The model, by one of transformers' Auto classes, and its tokenizer. Attention is fused wherever it can be."""
    with _only_used(copy) as folder, _quiet():
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, **_SAFE)
            model, loading = auto.from_pretrained(
                folder,
                dtype=getattr(torch, precision),
                # Left to itself, transformers takes sdpa. Left to config.json, it may fetch a kernel from the hub.
                attn_implementation=None,
                use_safetensors=True,
                output_loading_info=True,
                **_SAFE,
            )
        except Exception as error:  # damaged files surface as errors of any type
            if is_out_of_memory(error):
                raise
            cause = str(error).strip().partition("\n")[0].replace(folder, copy.location).rstrip(".")
            raise InputError(f"{copy.location}: transformers cannot load it ({cause}).") from None
    headless = model is model.base_model
    if missing := sorted(key for key in loading["missing_keys"] if not (headless and key.startswith("pooler."))):
        raise InputError(f"{copy.location} has no weights for {missing[0]}, so its values would be random.")
    model.config.use_cache = False
    _fuse_gelu(model)
    if precision != "float32":
        for head in _heads(model):
            _in_float32(head)
    return model.to(device).eval().requires_grad_(False), tokenizer


def _heads(model: Any) -> list[torch.nn.Module]:
    """The layers that make logits from the transformer's states."""
    if (head := model.get_output_embeddings()) is not None:
        return [head]
    return [] if model is model.base_model else [child for child in model.children() if child is not model.base_model]


def _in_float32(head: torch.nn.Module) -> None:
    """bfloat16 would round a logit of 100 to a multiple of a half. The weights are copied, as they may be tied."""
    for module in head.modules():
        for name, weights in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(weights.float()))
    head.float().register_forward_pre_hook(lambda _, given: (given[0].float(), *given[1:]))


@contextmanager
def _only_used(copy: Copy) -> Iterator[str]:
    """A folder of links to the files that the digest covers, so that nothing else can change the values."""
    with TemporaryDirectory(prefix="tokenmill-model-") as folder:
        for name in copy.used:
            (link := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(copy.path(name).absolute())
        yield folder


@contextmanager
def _quiet() -> Iterator[None]:
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _fuse_gelu(model: torch.nn.Module) -> None:
    """GPT-2 and its kin spell this function out in eight passes over their widest tensor."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, activations.NewGELUActivation):
                setattr(parent, name, torch.nn.GELU("tanh"))
