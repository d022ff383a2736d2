"""Language models that also read images are scored on text alone, as transformers scores them."""

import numpy as np
import pytest
import torch
import transformers

from tests.operators.models import tiny
from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Texts
from tokenmill.operators import models
from tokenmill.operators.models.reference import ModelSpec

TEXTS = ["The mill is old.", "Its wheel still turns, day and night."]
TEXT = {**tiny.BERT, "vocab_size": 259, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.4}
EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SETTINGS = {
    "Gemma3": {
        "text_config": TEXT,
        "vision_config": EYES | {"image_size": 28, "patch_size": 14},
        "mm_tokens_per_image": 4,
    },
    "Qwen3_5": {
        "text_config": TEXT | {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]},
        "vision_config": {
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": 16,
        },
    },
    "Mistral3": {"text_config": TEXT, "vision_config": EYES | {"image_size": 28, "patch_size": 14}},
}


@pytest.mark.parametrize("family", SETTINGS)
def test_perplexity_is_that_of_the_models_own_loss(tmp_path, family):
    architecture = f"{family}ForConditionalGeneration"
    tiny.save(tmp_path, architecture, **SETTINGS[family])
    model = getattr(transformers, architecture).from_pretrained(tmp_path)
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(tmp_path), []
    for text in TEXTS:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
        expected.append(model(input_ids=ids, labels=ids).loss.exp().item())
    spec = ModelSpec(kind="perplexity", model=str(tmp_path))
    got = models.annotate(spec, models.resolve_model(spec, "."), Texts.of(TEXTS), "cpu")
    np.testing.assert_allclose(got, expected, rtol=1e-3)


def test_an_encoder_with_a_decoder_is_still_refused(tmp_path):
    sizes = {f"{side}coder_{key}": 2 for side in ("en", "de") for key in ("layers", "attention_heads", "ffn_dim")}
    tiny.save(tmp_path, "BartForConditionalGeneration", d_model=16, **sizes)
    with pytest.raises(InputError, match="needs a causal language model"):
        models.resolve_model(ModelSpec(kind="perplexity", model=str(tmp_path)), ".")
