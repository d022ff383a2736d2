"""Each example is built from its own recipe, and must learn."""

import random
import re
import runpy
import shutil
from pathlib import Path
from statistics import mean

import pytest

from tests.support.building import build, write_jsonl

EXAMPLES = Path(__file__).parent.parent / "examples"
SOUNDS = {"cat": "meow", "dog": "woof woof", "cow": "moo", "duck": "quack quack quack"}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a script, in this process to save importing its framework again. Gives its losses and its last line."""

    def run(script, recipe, *arguments):
        build(tmp_path, Path(shutil.copy(EXAMPLES / f"{recipe}.yaml", tmp_path)))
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
def test_the_torch_language_model_learns_and_resumes(run):
    whole, _ = run("language_model_torch.py", "language_model", "--steps=12")
    halves = [run("language_model_torch.py", "language_model", "--steps=6", "--checkpoint=saved.pt") for _ in range(2)]
    assert falls(whole)
    assert halves[0][0] + halves[1][0] == pytest.approx(whole, abs=1e-3)


@pytest.mark.usefixtures("book")
def test_the_keras_language_model_learns(run):
    assert falls(run("language_model_keras.py", "language_model", "--steps=30")[0])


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
