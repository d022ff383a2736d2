"""Each example is built from its own recipe, and must learn."""

import math
import random
import re
import runpy
import shutil
from functools import partial
from pathlib import Path
from statistics import mean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.chats import chat, save_tokenizer
from tests.support.projects import ran, sentences

EXAMPLES = Path(__file__).parent.parent / "examples"
SOUNDS = {"cat": "meow", "dog": "woof woof", "cow": "moo", "duck": "quack quack quack"}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a script, in this process to save importing its framework again. Gives its losses and its last line."""

    def run(script, recipe, *arguments, settings=()):
        build(tmp_path, Path(shutil.copy(EXAMPLES / f"{recipe}.yaml", tmp_path)), *settings)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [script, f"data/{recipe}", *arguments])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        output = capsys.readouterr().out
        return [float(loss) for loss in re.findall(r"^loss (\S+)$", output, re.MULTILINE)], output.splitlines()[-1]

    return run


@pytest.fixture
def book(tmp_path):
    rng = random.Random(0)
    lines = [f"The {animal} says {sound}." for animal, sound in SOUNDS.items()]
    paragraphs = [f"Day {rng.randrange(10**4)}. " + " ".join(rng.sample(lines, 3)) for _ in range(400)]
    (tmp_path / "book.txt").write_text("\n\n".join(paragraphs))


def falls(losses):
    return mean(losses[-2:]) < 0.7 * mean(losses[:2])


@pytest.mark.usefixtures("book")
@pytest.mark.slow
def test_the_torch_language_model_learns_and_resumes(run):
    whole, _ = run("language_model_torch.py", "language_model", "--steps=12")
    halves = [run("language_model_torch.py", "language_model", "--steps=6", "--checkpoint=saved.pt") for _ in range(2)]
    assert falls(whole)
    assert halves[0][0] + halves[1][0] == pytest.approx(whole, abs=1e-3)


@pytest.mark.usefixtures("book")
@pytest.mark.slow
def test_the_keras_language_model_learns(run):
    assert falls(run("language_model_keras.py", "language_model", "--steps=30")[0])


@pytest.mark.usefixtures("book")
@pytest.mark.slow
def test_the_mix_trains_stops_and_goes_on_and_its_longer_context_has_the_same_ids(run, tmp_path):
    write_jsonl(tmp_path / "web/a.jsonl", sentences(400))
    (tmp_path / "code/app").mkdir(parents=True)
    for number in range(100):
        (tmp_path / f"code/app/m{number}.py").write_text(f"def add_{number}(x):\n    return x + {number}\n")
    (tmp_path / "books").mkdir()
    (tmp_path / "book.txt").rename(tmp_path / "books/farm.txt")
    small = ["splits.val.tokens=200", "tokenizer.vocab_size=300"]
    settings = [*small, "layout.length=32", "mix.0.tokens=6k", "mix.1.tokens=2k"]
    train = partial(run, "smollm.py", "smollm", "--width=32", "--rate=0.01", settings=settings)
    whole, last = train()
    (first, midway), (second, end) = train("--checkpoint=saved.pt", "--steps=7"), train("--checkpoint=saved.pt")
    assert (len(whole), falls(whole)) == (16, True)
    assert first + second == pytest.approx(whole, abs=1e-3)
    losses = [{name: float(loss) for name, loss in map(str.split, line.split(", "))} for line in (midway, end, last)]
    assert all(losses[0][name] > losses[1][name] for name in ("web", "code", "books"))
    assert losses[1] == pytest.approx(losses[2], abs=1e-3)

    longer = Path(shutil.copy(EXAMPLES / "smollm_long.yaml", tmp_path))
    assert "encode" not in ran(build(tmp_path, longer, *small, "layout.length=128", "mix.0.tokens=2k"))
    short, long = (tokenmill.open(tmp_path / f"data/{name}", "val") for name in ("smollm", "smollm_long"))
    assert len(long[0]["input_ids"]) == 128
    ids = [[id for row in ds for id in row["input_ids"][: row["length"]].tolist()] for ds in (short, long)]
    assert ids[0] == ids[1]


@pytest.mark.slow
def test_the_chatbot_learns_to_answer(run, tmp_path):
    asks = ["{}", "and the {}", "what of the {}"]
    pairs = [f"{ask.format(animal)}\t{sound}\n" for animal, sound in SOUNDS.items() for ask in asks]
    (tmp_path / "pairs.tsv").write_text("".join(pairs))
    losses, last = run("chatbot.py", "chatbot", "--steps=80", "--ask=and the cow")
    assert falls(losses)
    assert last == "'and the cow' -> 'moo'"


@pytest.mark.services
def test_the_classifier_learns(run, tmp_path):
    rows = [f"on day {day} I heard {sound},{animal}\n" for animal, sound in SOUNDS.items() for day in range(40)]
    (tmp_path / "intents.csv").write_text("text,category\n" + "".join(rows))
    losses, last = run("classifier.py", "classifier", "--epochs=3")
    right, records = map(int, re.findall(r"\d+", last))
    assert falls(losses)
    assert right > records / 2


@pytest.mark.services
def test_packed_fine_tuning_learns(run, tmp_path):
    records = [
        {"prompt": f"What did the {animal} say on day {day}?", "completion": sound}
        for day in range(20)
        for animal, sound in SOUNDS.items()
    ]
    write_jsonl(tmp_path / "instructions.jsonl", records)
    assert falls(run("finetune_packed.py", "finetune_packed", "--steps=6")[0])


@pytest.fixture
def run_small(run, tmp_path, request):
    """Runs an example on a small, new model of some architecture, with a tokenizer of our own."""

    def run_small(name, architecture, steps, rate=0.01):
        import torch
        import transformers

        tokenizer, model = save_tokenizer(tmp_path / "model"), getattr(transformers, architecture)
        sizes = {"hidden_size": 32, "intermediate_size": 64, "d_ff": 64, "num_hidden_layers": 2, "num_layers": 2}
        sizes["dropout_rate"] = 0
        tokens = {"eos_token_id": tokenizer.token_to_id("</s>"), "decoder_start_token_id": 0}
        config = model.config_class(vocab_size=tokenizer.get_vocab_size(), num_attention_heads=2, **sizes, **tokens)
        request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
        torch.set_num_threads(1)  # on a busy machine, threads wait for each other longer than they work
        torch.manual_seed(0)
        model(config).save_pretrained(tmp_path / "model")
        arguments = "--model=model", f"--steps={steps}", f"--rate={rate}"
        return run(f"{name}.py", name, *arguments, settings=["tokenizer={path: model/tokenizer.json}"])

    return run_small


def test_packed_conversations_have_the_loss_that_they_have_one_by_one(run_small, tmp_path):
    chats = [chat(*[animal, sound] * turns) for animal, sound in SOUNDS.items() for turns in (1, 2, 3)]
    write_jsonl(tmp_path / "chats.jsonl", [{"messages": messages} for messages in chats])
    losses, last = run_small("conversations", "LlamaForCausalLM", 20)
    packed, alone = map(float, re.findall(r"[\d.]+", last))
    assert falls(losses)
    assert packed == pytest.approx(alone, abs=2e-5)


def test_dpo_starts_level_with_its_reference_and_learns(run_small, tmp_path):
    pairs = [{"prompt": animal, "chosen": sound, "rejected": "I have no idea"} for animal, sound in SOUNDS.items()]
    write_jsonl(tmp_path / "preferences.jsonl", pairs)
    losses, _ = run_small("preferences", "LlamaForCausalLM", 8)
    assert losses[0] == pytest.approx(math.log(2), abs=1e-3)
    assert falls(losses)


def test_translation_learns(run_small, tmp_path):
    pairs = [{"en": "cat", "de": "Katze"}, {"en": "dog", "de": "Hund"}, {"en": "cow", "de": "Kuh"}]
    pq.write_table(pa.table({"translation": pairs}), tmp_path / "wmt.parquet")
    losses, last = run_small("translation", "T5ForConditionalGeneration", 60, rate=0.003)
    assert falls(losses)
    assert last == "'translate English to German: cat</s>' -> 'Katze</s>'"
