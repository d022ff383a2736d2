"""The models that this process has loaded. Parts take turns, since one part already fills the device or the cores."""

import os
import threading
from importlib import import_module
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError, TokenmillError, require
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.runtime import Device
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.devices import import_torch, is_out_of_memory, local_gpu
from tokenmill.operators.models.reference import ModelRef, ModelSpec

if TYPE_CHECKING:
    from tokenmill.operators.models.annotator import Annotator

_KINDS = {"perplexity": "Perplexities", "classifier": "Probabilities", "embedding": "Embeddings"}
"""Each kind's class, in the module of its name."""
_MOST_LOADED = 2

_turn = threading.Lock()
_loaded: "dict[tuple[ModelRef, str, str, str], Annotator]" = {}


def annotate(spec: ModelSpec, model: ModelRef, texts: Texts, device: Device, seconds: Texts | None = None) -> Array:
    """A float32 score for each text, or a vector of `model.width`. The model stays loaded for the next call.

    With `seconds`, a classifier scores pairs of texts.
    """
    require("models", "torch", "transformers", purpose="A model step")
    if device == "cuda" and not local_gpu():
        raise TokenmillError("A model step was sent to a GPU, but PyTorch finds none on this machine.")
    key = (model, spec.kind, device, spec.precision)
    with _turn:
        copy = _verified(model)
        if key not in _loaded:
            import_torch()
            while len(_loaded) >= (_MOST_LOADED if device == "cpu" else 1):
                del _loaded[next(iter(_loaded))]
            kind = getattr(import_module(f"tokenmill.operators.models.{spec.kind}"), _KINDS[spec.kind])
            try:
                _loaded[key] = kind(copy, device, spec.precision)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                raise TokenmillError(
                    f"{copy.location} does not fit in the {'GPU' if device == 'cuda' else 'machine'}'s memory. "
                    "Set precision: bfloat16, or use a smaller model."
                ) from None
        annotator = _loaded.pop(key)
        try:
            return annotator.annotate(spec, [texts] if seconds is None else [texts, seconds])
        finally:
            # Weights are mapped from their files, so a file that is overwritten changes a loaded model too.
            _verified(model)
            _loaded[key] = annotator


def _verified(model: ModelRef) -> Copy:
    """This machine's copy. A file is hashed again only when it has been touched."""
    if model.revision is None:
        copy = Copy.in_folder(model.location)
        remedy = "Give every machine the same folder at that path, and run again."
    else:
        from tokenmill.operators.models import hub

        copy = hub.pinned(model.location, model.revision)
        remedy = "Delete it from this machine's Hugging Face cache, and run again."
    try:
        same = copy.digest() == model.digest
    except InputError:
        if model.revision is not None:
            raise
        same = False
    if not same:
        state = "differs from the one that the run began with" if copy.names else "is missing"
        raise TokenmillError(f"On {os.uname().nodename}, the model {model.location} {state}. {remedy}")
    return copy
