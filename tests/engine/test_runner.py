"""The runner by itself, on items that are not parts."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection, Group
from tokenmill.engine.grouping import HANDFUL
from tokenmill.engine.job import InlineExecutor, ThreadExecutor
from tokenmill.engine.keys import key_of
from tokenmill.engine.runner import Runner, dry_run
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner


class Number(Frozen):
    label: str
    value: int


@dataclass(frozen=True)
class Numbers:
    values: range

    def __iter__(self):
        return (Number(label=str(value), value=value) for value in self.values)

    def slice(self, start, stop):
        return Numbers(self.values[start:stop])

    def weights(self):
        return np.ones(len(self.values), np.int64)

    def hashes(self):
        return np.array([int(key_of(value)[:16], 16) for value in self.values], np.uint64)

    def file_names(self):
        return ()

    def key(self):
        return key_of(list(self.values))


class Figures(Stats):
    maxima = frozenset({"largest"})

    total_value: int = 0
    largest: int = 0
    by_parity: dict[str, int] = {}
    seen: tuple[int, ...] = ()


class Square(Step[Number]):
    stage = "square"
    version = 1
    result = Number

    value: int

    def run(self, store):
        return Number(label=self.label, value=self.value**2)

    def estimate(self, store):
        return Number(label=self.label, value=0)


def square(run: StepRunner, number: Number) -> Number:
    return run.cached(Square(label=number.label, value=number.value))


def measure(run: StepRunner, number: Number) -> Figures:
    value = number.value
    return Figures(total_value=value, largest=value, by_parity={str(value % 2): 1}, seen=(value,))


def below_largest(run: StepRunner, number: Number, figures: Figures) -> Number:
    return Number(label=number.label, value=figures.largest - number.value)


def pipeline(run, count):
    squares = run.map("square", square, run.distribute(Numbers(range(count)), passes=3, max_parts=100))
    figures = run.reduce("measure", measure, squares)
    return figures, [number.value for number in run.map("compare", below_largest, squares, figures)]


def squares_run(journal):
    return sum(outcome.ran for outcome in journal.outcomes if outcome.stage == "square")


@pytest.mark.parametrize("count", [5, 300], ids=["small", "large"])
def test_reduce_then_map_gives_every_item_a_figure_of_them_all(tmp_path, count):
    store, squares = Store(Folder.at(str(tmp_path / "store")), Folder.at(str(tmp_path / "out"))), np.arange(count) ** 2
    assert squares_run(dry_run(store, 2, lambda run: pipeline(run, count))) == count
    for expected_to_run in (count, 0):
        with ThreadPoolExecutor(2) as pool:
            run = Runner(store, ThreadExecutor(pool), 2)
            figures, differences = pipeline(run, count)
        assert (run.is_large, squares_run(run.journal)) == (count > HANDFUL, expected_to_run)
        assert (figures.total_value, figures.seen) == (squares.sum(), tuple(squares))
        assert figures.by_parity == {"0": (count + 1) // 2, "1": count // 2}
        assert differences == (squares[-1] - squares).tolist()


@pytest.mark.parametrize("count", [6, 300], ids=["small", "large"])
def test_equal_steps_all_count_as_run_whichever_comes_first(tmp_path, count):
    store = Store(Folder.at(str(tmp_path / "store")), Folder.at(str(tmp_path / "out")))
    for expected_to_run in (count, 0):
        run = Runner(store)
        list(run.parallel([Square(label=str(number), value=number % 2) for number in range(count)], count=count))
        assert squares_run(run.journal) == expected_to_run


def test_a_model_has_dozens_of_jobs_in_a_build_of_few_groups_and_its_results_line_up(tmp_path):
    labels = []

    class Watched(InlineExecutor):
        def submit(self, jobs, store):
            labels.extend(job.label for job in jobs if job.wants_gpu)
            return super().submit(jobs, store)

    run = Runner(Store(Folder.at(str(tmp_path / "store")), Folder.at(str(tmp_path / "out"))), Watched())
    numbers = run.distribute(Numbers(range(100)), passes=3, max_parts=100)
    squares = run.map("square", square, numbers, gpu=True)
    assert [number.value for number in squares] == [value**2 for value in range(100)]
    assert [group.count for group in squares.groups()] == [group.count for group in numbers.groups()]
    assert len(list(numbers.groups())) <= 16 < 32 <= len(labels)


@given(st.lists(st.integers(1, 9), min_size=1), st.integers(1, 30))
def test_a_sample_is_the_same_however_the_items_are_grouped(counts, size):
    items = [Number(label="", value=value) for value in range(sum(counts))]
    groups = [Group.holding(items[start:stop]) for start, stop in pairwise([0, *accumulate(counts)])]
    sample = Collection(groups, None).sample(size)
    assert sample == Collection.of(items, None).sample(size)
    assert len(set(sample)) == len(sample) == min(size, len(items))


@given(st.lists(st.lists(st.integers(0, 99))))
def test_a_total_is_the_same_however_it_is_divided(runs):
    each = [[measure(None, Number(label="", value=value)) for value in run] for run in runs]
    whole = Figures.total([figures for run in each for figures in run])
    assert Figures.total([Figures.total(run) for run in each]).model_dump() == whole.model_dump()
