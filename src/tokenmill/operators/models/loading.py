"""Loading a model's files into transformers: safetensors only, no code from the model, and no weight left random."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoTokenizer, activations
from transformers.utils import logging

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.reference import Precision

_SAFE = {"local_files_only": True, "trust_remote_code": False}


def load(copy: Copy, auto: Any, device: str, precision: Precision | None) -> tuple[Any, Any]:
    """The model, by one of transformers' Auto classes, and its tokenizer. Attention is fused wherever it can be."""
    native = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    half = precision == "bfloat16" if precision else native
    with _only_used(copy) as folder, _quiet():
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, **_SAFE)
            model, loading = auto.from_pretrained(
                folder,
                dtype=torch.bfloat16 if half else torch.float32,
                # Left to itself, transformers takes sdpa. Left to config.json, it may fetch a kernel from the hub.
                attn_implementation=None,
                use_safetensors=True,
                output_loading_info=True,
                **_SAFE,
            )
        except MemoryError:
            raise
        except Exception as error:  # damaged files surface as errors of any type
            cause = str(error).strip().partition("\n")[0].replace(folder, copy.location).rstrip(".")
            raise InputError(f"{copy.location}: transformers cannot load it ({cause}).") from None
    headless = model is model.base_model
    if missing := sorted(key for key in loading["missing_keys"] if not (headless and key.startswith("pooler."))):
        raise InputError(f"{copy.location} has no weights for {missing[0]}, so its values would be random.")
    model.config.use_cache = False
    _fuse_gelu(model)
    try:
        return model.to(device).eval().requires_grad_(False), tokenizer
    except torch.OutOfMemoryError:
        raise TokenmillError(f"{copy.location} does not fit in the GPU's memory. Use a smaller model.") from None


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
