"""What a sentence-transformers model does around its transformer, read from `modules.json` and the files beside it."""

from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, PositiveInt, ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.operators.models.copies import WEIGHTS, Copy

Pooling: TypeAlias = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]

# Older models have a flag for each mode. The vectors are joined in this order.
_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Tanh", "Identity", "ReLU", "GELU", "SiLU", "Sigmoid")


class Dense(BaseModel):
    weights: str
    out_features: PositiveInt
    activation: str


class Modules(Frozen):
    """The modes of `pooling` are joined, then pass through the `layers`, of which None normalises."""

    pooling: tuple[Pooling, ...] = ("mean",)
    layers: tuple[Dense | None, ...] = ()
    width: PositiveInt
    max_tokens: PositiveInt | None = None
    lower_case: bool = False
    prompt: str = ""
    pool_prompt: bool = True

    @classmethod
    def of(cls, copy: Copy) -> Self:
        try:
            return cls.model_validate(_read(copy))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{first['loc'][0]}: {first['msg']}"
        except (KeyError, TypeError, AttributeError) as error:
            cause = repr(error)
        raise InputError(f"{copy.location}: cannot make sense of its modules ({cause}). Save the model again.")


def _read(copy: Copy) -> dict[str, Any]:
    if "modules.json" not in copy.names:
        config = copy.json("config.json")
        return {"width": config.get("hidden_size") or config.get("dim") or config.get("d_model")}
    modules = copy.json("modules.json", list)
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if foreign := [module["type"] for module in modules if not module["type"].startswith("sentence_transformers.")]:
        raise InputError(f"{copy.location} needs the code of {foreign[0]}, which tokenmill never runs.")
    if kinds[:2] != ["Transformer", "Pooling"] or modules[0]["path"] or {*kinds[2:]} - {"Dense", "Normalize"}:
        raise InputError(
            f"{copy.location} has the modules {', '.join(kinds)}. tokenmill runs a Transformer in the model's own "
            "folder, then Pooling, then any of Dense and Normalize. Use another model."
        )
    pooling = copy.json(f"{modules[1]['path']}/config.json")
    modes = pooling.get("pooling_mode") or [
        mode for flag, mode in _FLAGS.items() if pooling.get(f"pooling_mode_{flag}")
    ]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    layers = [_dense(copy, one["path"]) if one["type"].endswith("Dense") else None for one in modules[2:]]
    widths = [len(modes) * (pooling.get("embedding_dimension") or pooling["word_embedding_dimension"])]
    widths += [layer.out_features for layer in layers if layer]
    whole = copy.json("config_sentence_transformers.json")
    reader: dict[str, Any] = next((copy.json(name) for name in copy.used if name.startswith("sentence_")), {})
    if reader.get("processing_kwargs") or "message" in reader.get("modality_config", {}):
        raise InputError(f"{copy.location} prepares its text in a way that tokenmill does not. Use another model.")
    return {
        "pooling": modes,
        "layers": layers,
        "width": min(widths[-1], whole.get("truncate_dim") or widths[-1]),
        "max_tokens": reader.get("max_seq_length"),
        "lower_case": reader.get("do_lower_case", False),
        "prompt": whole["prompts"][name] if (name := whole.get("default_prompt_name")) else "",
        "pool_prompt": pooling.get("include_prompt", True),
    }


def _dense(copy: Copy, folder: str) -> Dense:
    config, weights = copy.json(f"{folder}/config.json"), f"{folder}/{WEIGHTS}"
    activation = config.get("activation_function", "torch.nn.Tanh")
    if weights not in copy.used:
        raise InputError(f"{copy.location} has no {weights}, and tokenmill loads weights in no other form.")
    if not activation.startswith("torch.nn.") or activation.rpartition(".")[2] not in _ACTIVATIONS:
        raise InputError(f"{copy.location}: {folder} uses {activation}, not one of {', '.join(_ACTIVATIONS)}.")
    if config.get("use_residual") or config.get("module_input_name", "sentence_embedding") != "sentence_embedding":
        raise InputError(f"{copy.location}: {folder} is not a plain layer over the pooled vector. Use another model.")
    return Dense(weights=weights, out_features=config["out_features"], activation=activation.rpartition(".")[2])
