"""From a recipe's words to a model's content. This reads small JSON files, and as a rule imports no transformers."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tokenmill.core.errors import InputError, nearest, require
from tokenmill.core.storage.urls import is_url, redact, resolve
from tokenmill.operators.models.copies import VOCABULARIES, Copy
from tokenmill.operators.models.modules import Modules
from tokenmill.operators.models.reference import ModelRef, ModelSpec

_ENDINGS = {"perplexity": ("ForCausalLM", "LMHeadModel"), "classifier": ("ForSequenceClassification",)}
_WANTED = {
    "perplexity": "a causal language model, such as distilbert/distilgpt2",
    "classifier": "a sequence classifier, such as distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "embedding": "a text encoder, such as sentence-transformers/all-MiniLM-L6-v2",
}
_NOT_CAUSAL = ("xlm", "flaubert", "xlnet")  # despite their classes' names


def resolve_model(spec: ModelSpec, base: str) -> ModelRef:
    """Fail unless the model exists and suits the step. A relative folder starts at `base`, and wins over a hub name."""
    require("models", "torch", "transformers", purpose="A model step")
    if is_url(spec.model):
        raise InputError(f"{redact(spec.model)} is a URL. Give a model's name, as owner/model, or a local folder.")
    if os.path.isdir(folder := resolve(spec.model, base)):
        if spec.revision:
            raise InputError(f"{folder} is a folder, which has no revisions. Remove `revision`.")
        copy, commit = Copy.in_folder(folder), None
    elif spec.model.startswith((".", "/", "~")) or os.path.exists(folder):
        raise InputError(f"{folder} is not a folder. Give the folder that has the model's config.json.")
    else:
        from tokenmill.operators.models import hub

        copy = found = hub.current(spec.model, spec.revision)
        commit = found.commit
    config = _config(copy)
    _check_kind(spec, copy, config)
    if spec.label is not None:
        label_index(spec.label, config)
    width = Modules.of(copy).width if spec.kind == "embedding" else None
    if commit is None:
        _check_weights(copy)
    if not any(map(VOCABULARIES.fullmatch, copy.used)):
        raise InputError(f"{copy.location} has no tokenizer. Add its files with the tokenizer's save_pretrained.")
    return ModelRef(location=copy.location, revision=commit, digest=copy.digest(), width=width)


def label_index(label: str | int, config: dict[str, Any]) -> int:
    """A label is a name or, failing that, a position."""
    named = config.get("id2label") or {at: f"LABEL_{at}" for at in range(config.get("num_labels", 2))}
    labels = {str(name): int(at) for at, name in named.items()}
    if str(label) in labels:
        return labels[str(label)]
    if isinstance(label, int) and 0 <= label < len(named):
        return label
    folded = {name.casefold(): name for name in labels}
    guess = nearest(str(label).casefold(), folded)
    shown = ", ".join(list(labels)[:20]) + (", …" if len(labels) > 20 else "")
    hint = f" Did you mean {folded[guess]}?" if guess else ""
    raise InputError(f"the model has no label {label!r}. Its labels are {shown}.{hint}")


def _config(copy: Copy) -> dict[str, Any]:
    if "config.json" not in copy.names:
        raise InputError(f"{copy.location} has no config.json, so it is not a whole transformers model.")
    config: dict[str, Any] = copy.json("config.json")
    if not _built_in(kind := str(config.get("model_type"))):
        if config.get("auto_map"):
            raise InputError(f"{copy.location} needs code of its own, which tokenmill never runs. Use another model.")
        raise InputError(
            f"{copy.location}: transformers knows no model of the type {kind}. Upgrade it, or use another."
        )
    return config


def _built_in(model_type: str) -> bool:
    # Most types have a package of their name, and looking for it saves an import of several seconds.
    spec = find_spec("transformers")
    if spec and spec.origin and model_type.replace("-", "_") in os.listdir(Path(spec.origin).with_name("models")):
        return True
    from transformers import CONFIG_MAPPING

    return model_type in CONFIG_MAPPING


def _check_kind(spec: ModelSpec, copy: Copy, config: dict[str, Any]) -> None:
    names = [str(name) for name in config.get("architectures") or ()]
    kinds = [kind for kind, endings in _ENDINGS.items() if any(name.endswith(endings) for name in names)]
    if config["model_type"] in _NOT_CAUSAL:
        kinds = [kind for kind in kinds if kind != "perplexity"]
    elif spec.kind == "perplexity" and not kinds and _generates_text(names, config):
        kinds = ["perplexity"]
    if "modules.json" in copy.names or not (kinds or config.get("is_encoder_decoder")):
        kinds.append("embedding")
    if spec.kind not in kinds:
        other = f", or kind: {kinds[0]}" if kinds else ""
        raise InputError(
            f"{copy.location} is a {names[0] if names else 'model whose config.json lists no architectures'}, "
            f"but {spec.kind} needs {_WANTED[spec.kind]}. Use another model{other}."
        )


def _generates_text(names: list[str], config: dict[str, Any]) -> bool:
    """For a class whose name does not tell, such as Gemma3ForConditionalGeneration, transformers' own lists do."""
    if config.get("is_encoder_decoder"):
        return False
    from transformers.models.auto import modeling_auto

    lists = (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
    return any(classes.get(config["model_type"]) in names for classes in lists)


def _check_weights(copy: Copy) -> None:
    from safetensors import SafetensorError, safe_open

    for name in copy.weights:
        try:
            safe_open(copy.path(name), "numpy")
        except (SafetensorError, OSError) as error:
            raise InputError(f"{copy.path(name)} is damaged or incomplete ({error}). Copy it again.") from None
