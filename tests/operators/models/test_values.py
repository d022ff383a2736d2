"""The tuned path gives what a plain loop gives, whatever the architecture, the batches or the device."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.operators.models import plain, tiny
from tests.operators.models.tiny import DEVICES, NEEDS_GPU
from tokenmill.core.ragged import Ragged, Texts
from tokenmill.operators import models
from tokenmill.operators.models import annotator, perplexity
from tokenmill.operators.models.annotator import batch_size, prepared
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.reference import ModelSpec

TEXTS = [
    "",
    "a",
    " Mill ",
    "磨坊 🙂",
    "a </s> b <pad>",
    *(f"Wheel {n} turns. " * (n * 7 % 13) + "!" for n in range(20)),
]
TEXTS += ["x" * length for length in (tiny.CONTEXT - 2, tiny.CONTEXT - 1, tiny.CONTEXT)]
DECODER = {**tiny.BERT, "num_key_value_heads": 2, "head_dim": 8}


def values(spec, texts=TEXTS, device="cpu"):
    return models.annotate(spec, models.resolve_model(spec, "."), Texts.of(texts), device)


def specs(shelf):
    return [
        ModelSpec(kind="perplexity", model=str(shelf / "causal")),
        ModelSpec(kind="classifier", model=str(shelf / "classifier"), label="good"),
        ModelSpec(kind="embedding", model=str(shelf / "embedder")),
    ]


@pytest.mark.parametrize("max_tokens", [None, 1, 10, 100])
def test_perplexity_in_windows_or_over_the_first_tokens(shelf, max_tokens):
    got = values(ModelSpec(kind="perplexity", model=str(shelf / "causal"), max_tokens=max_tokens))
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, plain.perplexities(shelf / "causal", TEXTS, max_tokens), rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("LlamaForCausalLM", DECODER),
        ("Gemma2ForCausalLM", {**DECODER, "final_logit_softcapping": 3.0}),
        ("BertLMHeadModel", {**tiny.BERT, "is_decoder": True}),
    ],
)
def test_perplexity_of_other_architectures_in_many_blocks(tmp_path, monkeypatch, architecture, settings):
    monkeypatch.setattr(perplexity, "_LOGITS_PER_TOKEN", 3)
    tiny.save(tmp_path, architecture, framed=True, **settings)
    np.testing.assert_allclose(
        values(ModelSpec(kind="perplexity", model=str(tmp_path))), plain.perplexities(tmp_path, TEXTS), rtol=1e-3
    )


@pytest.mark.parametrize(("label", "max_tokens"), [("good", None), (2, 9)])
def test_a_label_by_name_or_position(shelf, label, max_tokens):
    got = values(ModelSpec(kind="classifier", model=str(shelf / "classifier"), label=label, max_tokens=max_tokens))
    expected = plain.probabilities(shelf / "classifier", TEXTS, 2, max_tokens or tiny.CONTEXT)
    np.testing.assert_allclose(got, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "settings", "most", "finish"),
    [
        ("Bert", {"problem_type": "multi_label_classification"}, 64, torch.sigmoid),
        ("Bert", {"problem_type": "regression", "num_labels": 1}, 64, torch.clone),
        ("Roberta", {}, 63, lambda logits: logits.softmax(1)),
        ("Llama", {**DECODER, "pad_token_id": None}, 64, lambda logits: logits.softmax(1)),
        ("ConvBert", {"embedding_size": tiny.WIDTH}, 64, lambda logits: logits.softmax(1)),  # padding leaks into it
    ],
)
def test_other_classifiers(tmp_path, architecture, settings, most, finish):
    tiny.save(tmp_path, f"{architecture}ForSequenceClassification", framed=True, **tiny.BERT | settings)
    expected = finish(plain.logits(tmp_path, TEXTS, most))[:, 0]
    np.testing.assert_allclose(values(ModelSpec(kind="classifier", model=str(tmp_path), label=0)), expected, rtol=1e-3)


@pytest.mark.parametrize("variant", ["as published", "no modules", "every module"])
def test_embeddings_equal_those_of_sentence_transformers(shelf, tmp_path, variant):
    folder = shutil.copytree(shelf / "embedder", tmp_path / "model")
    if variant == "no modules":
        (folder / "modules.json").unlink()
    if variant == "every module":
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

        pooling = Pooling(tiny.WIDTH, Pooling.POOLING_MODES, include_prompt=False)
        modules = [Transformer(str(folder)), pooling, Dense(pooling.get_embedding_dimension(), 12), Normalize()]
        prompt = {"prompts": {"passage": "Passage: "}, "default_prompt_name": "passage"}
        SentenceTransformer(modules=modules, **prompt).save(str(folder := tmp_path / "new"), create_model_card=False)
        reader = folder / "sentence_bert_config.json"
        reader.write_text(json.dumps(json.loads(reader.read_text()) | {"do_lower_case": True}))
    np.testing.assert_allclose(
        values(ModelSpec(kind="embedding", model=str(folder))), plain.embeddings(folder, TEXTS), atol=1e-5
    )


def test_no_texts_and_many_threads(shelf):
    assert [values(spec, []).shape for spec in specs(shelf)] == [(0,), (0,), (0, tiny.WIDTH)]
    alone = list(map(values, specs(shelf)))
    with ThreadPoolExecutor(4) as pool:
        for got, expected in zip(pool.map(values, specs(shelf) * 2), alone * 2, strict=True):
            np.testing.assert_array_equal(got, expected)


def test_a_model_loads_once(tmp_path, monkeypatch):
    loads, load = [], annotator.load
    monkeypatch.setattr(annotator, "load", lambda *given: loads.append(given) or load(*given))
    for max_tokens in (None, 5):
        values(
            ModelSpec(
                kind="perplexity", model=str(tiny.causal(tmp_path) if not loads else tmp_path), max_tokens=max_tokens
            )
        )
    assert len(loads) == 1


def test_attention_is_fused_whatever_the_model_asks_for(tmp_path):
    config = tiny.causal(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": "eager"}))
    assert perplexity.Perplexities(Copy.in_folder(tmp_path), "cpu").config._attn_implementation == "sdpa"


@given(st.lists(st.lists(st.integers(1, 9), max_size=9)), st.integers(1, 4), st.none() | st.integers(1, 9))
def test_windows_hold_each_token_once(rows, length, most):
    cut, owners = perplexity.windows(Ragged.from_rows(rows), length, most, 0)
    kept = [row[:most] for row in rows]
    expected = [(n, [0, *row[at : at + length]]) for n, row in enumerate(kept) for at in range(0, len(row), length)]
    assert list(zip(owners.tolist(), cut.tolist(), strict=True)) == expected


@given(st.lists(st.integers(1, 50), min_size=1), st.integers(0, 200), st.integers(0, 30))
def test_a_batch_is_the_largest_within_its_limits(lengths, tokens, slack):
    lengths.sort(reverse=True)
    counts = range(1, len(lengths) + 1)
    fitting = [n for n in counts if n * lengths[0] <= min(tokens, sum(lengths[:n]) + slack)]
    assert batch_size(np.array(lengths), tokens, slack) == max(fitting, default=1)


@given(st.lists(st.text(max_size=9), min_size=1), st.integers(1, 40))
def test_each_text_is_prepared_once(texts, size):
    pairs = [
        pair for rows, strings in prepared(Texts.of(texts), size, list) for pair in zip(rows, strings, strict=True)
    ]
    assert sorted(pairs) == list(enumerate(texts))


@pytest.mark.services
def test_published_models():
    texts = ["A fine film.", "Dull, slow and far too long.", "", "磨坊", "The wheel turns, and 12 sacks fill. " * 130]
    name = "distilbert/distilgpt2"
    np.testing.assert_allclose(
        values(ModelSpec(kind="perplexity", model=name), texts), plain.perplexities(name, texts), rtol=1e-3
    )
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    got = values(ModelSpec(kind="classifier", model=name, label="POSITIVE"), texts)
    np.testing.assert_allclose(got, plain.probabilities(name, texts, 1, 512), rtol=1e-3)
    assert got[0] > 0.9 > 0.1 > got[1]
    name = "sentence-transformers/all-MiniLM-L6-v2"
    np.testing.assert_allclose(
        values(ModelSpec(kind="embedding", model=name), texts), plain.embeddings(name, texts), atol=1e-5
    )


@DEVICES
def test_a_score_under_longrope_does_not_depend_on_its_batch(tmp_path, device):
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "original_max_position_embeddings": 32}
    rope = {"rope_type": "longrope", "rope_theta": 100.0, **factors}
    tiny.save(tmp_path, "Phi3ForCausalLM", **tiny.BERT, original_max_position_embeddings=32, rope_parameters=rope)
    texts = [("The wheel turns, and twelve sacks fill. " * 2)[:length] for length in range(27, 37)]
    got = values(ModelSpec(kind="perplexity", model=str(tmp_path)), texts, device)
    np.testing.assert_allclose(got, plain.perplexities(tmp_path, texts), rtol=1e-3)


@DEVICES
def test_a_cross_encoder_is_given_a_pair(tmp_path, device):
    pairs = [("Which mill?", "The old one. " * 9), ("Why? " * 20, "Wind."), ("a", "b")]
    spec = ModelSpec(kind="classifier", model=str(tiny.classifier(tmp_path)), label="good")
    firsts, seconds = map(Texts.of, zip(*pairs, strict=True))
    got = models.annotate(spec, models.resolve_model(spec, "."), firsts, device, seconds)
    np.testing.assert_allclose(got, plain.pair_probabilities(tmp_path, pairs, 2), rtol=1e-3)


@pytest.mark.parametrize(("window", "longest"), [({}, 2048), ({"window": 2500}, 2500), ({"window": 9000}, 3000)])
def test_a_window_is_capped_whatever_the_context(tmp_path, window, longest):
    tiny.save(tmp_path, "LlamaForCausalLM", **DECODER | {"max_position_embeddings": 3000})
    texts = ["The wheel turns, and 12 sacks fill. " * 90]
    got = values(ModelSpec(kind="perplexity", model=str(tmp_path), **window), texts)
    np.testing.assert_allclose(got, plain.perplexities(tmp_path, texts, window=longest), rtol=1e-4)


@pytest.mark.gpu
@NEEDS_GPU
def test_a_gpu_gives_the_values_of_the_cpu(shelf):
    assert models.local_gpu()
    for spec in specs(shelf):
        np.testing.assert_allclose(values(spec, device="cuda"), values(spec), rtol=1e-3, atol=1e-4)
