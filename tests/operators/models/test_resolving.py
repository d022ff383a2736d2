"""A model is known by its content, and a bad one is refused with a message."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from huggingface_hub import constants, snapshot_download

from tests.operators.models import tiny
from tests.support.building import write_recipe
from tests.support.running import in_process
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.ragged import Texts
from tokenmill.operators import models
from tokenmill.operators.models import hub
from tokenmill.operators.models.reference import ModelSpec

TEXTS = Texts.of(["The mill."])


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refusal(folder, step, **keys):
    """Reading the one record would fail with another message."""
    (folder / "a.jsonl").write_text("{not json\n")
    recipe = write_recipe(
        folder, {"sources": "a.jsonl", "layout": {"kind": "records"}, "annotate": {"x": step}, **keys}
    )
    message = in_process("plan", recipe, status=2).stderr
    assert "recipe.yaml:" in message
    return message


@pytest.mark.parametrize(
    ("kind", "model", "more", "message"),
    [
        ("perplexity", "absent", {}, "absent is not a folder"),
        ("perplexity", "classifier", {}, "BertForSequenceClassification, but perplexity needs a causal"),
        ("perplexity", "embedder", {}, "or kind: embedding"),
        ("classifier", "causal", {"label": 0}, "classifier needs a sequence classifier"),
        ("embedding", "causal", {}, "embedding needs a text encoder"),
        ("classifier", "classifier", {"label": "GOOD"}, "bad, fair, good. Did you mean good?"),
        ("classifier", "classifier", {"label": 3}, "no label 3"),
        ("classifier", "classifier", {"label": True}, "in quotes"),
        ("perplexity", "causal", {"revision": "main"}, "no revisions"),
        ("perplexity", "causal", {"min": 2, "max": 1}, "min is above max"),
        ("perplexity", "causal", {"max": "nan"}, "finite"),
    ],
)
def test_a_bad_step_is_refused_before_any_record_is_read(shelf, tmp_path, kind, model, more, message):
    assert message in refusal(tmp_path, {"kind": kind, "model": shelf / model, **more})


def test_an_embedding_needs_a_row_for_each_record(shelf, tmp_path):
    step = {"kind": "embedding", "model": shelf / "embedder"}
    assert "records or buckets" in refusal(tmp_path, step, layout={"kind": "stream"})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda at: (at / "model.safetensors").rename(at / "pytorch_model.bin"), "has no model.safetensors"),
        (lambda at: os.truncate(at / "model.safetensors", 5000), "damaged or incomplete"),
        (lambda at: (at / "config.json").unlink(), "has no config.json"),
        (lambda at: (at / "config.json").write_text("{"), "cannot read config.json"),
        (lambda at: (at / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda at: edit(at / "config.json", model_type="own", auto_map={"AutoModel": "own.Own"}), "never runs"),
        (lambda at: edit(at / "1_Pooling/config.json", pooling_mode="median"), "cannot make sense"),
        (lambda at: (at / "modules.json").write_text('[{"type": "own.Module", "path": ""}]'), "never runs"),
    ],
)
def test_a_bad_folder_is_refused(shelf, tmp_path, spoil, message):
    spoil(shutil.copytree(shelf / "embedder", tmp_path / "model"))
    assert message in refusal(tmp_path, {"kind": "embedding", "model": "model"})


def score(spec):
    return models.annotate(spec, models.resolve_model(spec, "."), TEXTS, "cpu")


def test_code_beside_a_model_is_never_run(shelf, tmp_path):
    folder = shutil.copytree(shelf / "causal", tmp_path / "model")
    (folder / "own.py").write_text("raise SystemExit('the code of the model ran')")
    edit(folder / "config.json", auto_map={"AutoModelForCausalLM": "own.Own", "AutoConfig": "own.Config"})
    assert score(ModelSpec(kind="perplexity", model=str(folder))) == score(
        ModelSpec(kind="perplexity", model=str(shelf / "causal"))
    )


def test_models_whose_scores_would_mean_nothing(tmp_path):
    edit(tiny.causal(tmp_path / "short") / "config.json", n_layer=2)
    with pytest.raises(InputError, match=r"no weights for transformer\.h\.1"):
        score(ModelSpec(kind="perplexity", model=str(tmp_path / "short")))
    with pytest.raises(InputError, match="not a causal language model"):
        score(ModelSpec(kind="perplexity", model=str(tiny.save(tmp_path / "peeking", "BertLMHeadModel", **tiny.BERT))))


def test_weights_in_shards(shelf, tmp_path):
    from transformers import AutoModelForCausalLM

    folder = shutil.copytree(shelf / "causal", tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained(shelf / "causal").save_pretrained(folder, max_shard_size="10KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert score(ModelSpec(kind="perplexity", model=str(folder))) == pytest.approx(
        score(ModelSpec(kind="perplexity", model=str(shelf / "causal")))
    )


def test_a_worker_with_another_copy_fails(tmp_path):
    spec = ModelSpec(kind="perplexity", model=str(folder := tiny.causal(tmp_path / "model")))
    model = models.resolve_model(spec, ".")
    models.annotate(spec, model, TEXTS, "cpu")
    tiny.causal(folder, seed=1)
    with pytest.raises(TokenmillError, match="differs from the one that the run began with"):
        models.annotate(spec, model, TEXTS, "cpu")
    shutil.rmtree(folder)
    with pytest.raises(TokenmillError, match="is missing"):
        models.annotate(spec, model, TEXTS, "cpu")


def test_resolving_imports_no_torch_and_an_unreachable_hub_is_a_passing_fault(shelf, tmp_path):
    script = (
        "import sys\nfrom tokenmill.operators import models\n"
        "from tokenmill.operators.models.reference import ModelSpec\n"
        "models.resolve_model(ModelSpec(kind='embedding', model='embedder'), sys.argv[1])\n"
        "print(models.local_gpu(), {'torch', 'transformers'} & set(sys.modules))\n"
        "models.resolve_model(ModelSpec(kind='embedding', model='owner/model'), '.')"
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        changes = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "CUDA_VISIBLE_DEVICES": ""}
        environment = {**os.environ, **changes, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        done = subprocess.run([sys.executable, "-c", script, shelf], env=environment, capture_output=True, text=True)
    assert done.stdout == "False set()\n"
    assert "TransientError: owner/model: cannot get it" in done.stderr


@pytest.mark.services
def test_a_hub_model_is_the_same_in_a_folder_and_offline(tmp_path, monkeypatch):
    spec = ModelSpec(kind="embedding", model="sentence-transformers/all-MiniLM-L6-v2")
    model = models.resolve_model(spec, ".")
    folder = snapshot_download(spec.model, allow_patterns=hub.current(spec.model, None).used)
    assert models.resolve_model(ModelSpec(kind="embedding", model=folder), ".").digest == model.digest
    assert "shows no such model" in refusal(tmp_path, {"kind": "perplexity", "model": "distilbert/no-such-model"})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert models.resolve_model(spec, ".") == model
    assert score(spec).shape == (1, 384)
    with pytest.raises(InputError, match="not in the hub's cache, and HF_HUB_OFFLINE is set"):
        models.resolve_model(ModelSpec(kind="embedding", model="owner/never-seen"), ".")
