"""Tiny models with random weights and their tokenizers, written without a download. Each maker returns its folder.

A token is a byte, so any text will do. The same seed gives the same files.
"""

import json
from pathlib import Path

import pytest

# As text, a condition is evaluated only when the test is about to run.
NEEDS_GPU = pytest.mark.skipif("not __import__('torch').cuda.is_available()", reason="PyTorch finds no GPU")
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NEEDS_GPU])])

CONTEXT, WIDTH = 64, 16
LABELS = ("bad", "fair", "good")
_SPECIALS = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
BERT = {
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": CONTEXT,
}


def save(folder, architecture, seed=0, framed=False, **settings):
    """Any architecture of transformers, by its class's name. A `framed` text gets a start and an end token."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokens = [*_SPECIALS.values(), *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if framed:
        backend.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 1), ("</s>", 2)]
        )
    types = ["token_type_ids"] if architecture == "BertForSequenceClassification" else []
    inputs = ["input_ids", *types, "attention_mask"]
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **_SPECIALS)
    tokenizer.save_pretrained(folder)
    kind = getattr(transformers, architecture)
    ids = {"vocab_size": len(tokens), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(seed)
    # Large weights, so that texts get values that are far apart.
    kind(kind.config_class(**{**ids, "initializer_range": 0.4, **settings})).save_pretrained(folder)
    return Path(folder)


def causal(folder, seed=0):
    return save(folder, "GPT2LMHeadModel", seed, n_embd=WIDTH, n_layer=1, n_head=2, n_positions=CONTEXT)


def classifier(folder, seed=0, **settings):
    settings = {**BERT, "id2label": dict(enumerate(LABELS)), **settings}
    return save(folder, "BertForSequenceClassification", seed, framed=True, **settings)


def embedder(folder, seed=0):
    """Mean pooling, then normalising, in the files that most published models have."""
    folder = save(folder, "BertModel", seed, framed=True, **BERT)
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    files = {
        "modules.json": [
            {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for at, (kind, path) in enumerate(paths.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": CONTEXT - 16, "do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True},
    }
    (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
