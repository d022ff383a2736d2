"""Stopping a model in which the documents of a packed row would see each other.

Attention keeps them apart by `position_ids`. A convolution or a recurrent layer takes no notice of those, although its
model accepts them. A dataset is never told its model, so a hook on all modules waits for the first packed batch that a
model of transformers is given. It is then removed, and costs nothing more.
"""

import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.hooks import RemovableHandle

from tokenmill.core.errors import InputError

_RECURRENT = ("conv", "linear_attention", "mamba", "hybrid", "recurrent")
"""How the names of such layers begin, in a configuration's `layer_types`."""

_hooks: list[RemovableHandle] = []


def check_next_model() -> None:
    if not _hooks:
        _hooks.append(register_module_forward_hook(_check, with_kwargs=True))


def _check(module: Any, arguments: object, keywords: Mapping[str, Any], output: object) -> None:
    if torch.compiler.is_compiling():
        return
    if "transformers" in sys.modules:
        if "cu_seq_lens_q" not in keywords or not hasattr(module, "get_decoder"):
            return
        if _runs_along_rows(module):
            raise InputError(
                f"{type(module).__name__} has convolutions or recurrent layers, which ignore position_ids, so the "
                "documents of a packed row would see each other. Build with `layout: {kind: records}`."
            )
    while _hooks:
        _hooks.pop().remove()


def _runs_along_rows(model: Any) -> bool:
    """Only its decoder counts: an encoder of sound has convolutions too."""
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
    has_convolution = any(isinstance(module, torch.nn.Conv1d) for module in model.get_decoder().modules())
    return has_convolution or any(kind.startswith(_RECURRENT) for kind in kinds)
