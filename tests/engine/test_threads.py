import threading
from contextvars import ContextVar

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.engine.threads import SharedThreads, WithdrawnError


@given(st.integers(1, 4), st.integers(0, 30))
def test_results_keep_their_order_and_no_item_starts_far_ahead(count, items):
    results = []

    def work(item):
        assert item < len(results) + count
        return item

    with SharedThreads(count) as threads:
        for result in threads.map(work, range(items)):
            results.append(result)
    assert results == list(range(items))


def test_one_job_has_all_the_threads_and_they_have_its_context():
    together, name = threading.Barrier(3), ContextVar("name")
    name.set("job")
    with SharedThreads(3) as threads:
        assert list(threads.map(lambda _: (together.wait(60), name.get())[1], range(6))) == ["job"] * 6


def test_the_first_error_in_order_is_raised_whichever_comes_first():
    second_failed = threading.Event()

    def work(item):
        second_failed.set() if item else second_failed.wait(60)
        raise ValueError(item)

    with SharedThreads(2) as threads, pytest.raises(ValueError, match="0"):
        list(threads.map(work, range(9)))


def test_a_withdrawn_job_stops_at_its_next_item_and_later_jobs_run():
    done = []
    with SharedThreads(1) as threads:
        results = threads.map(done.append, range(9))
        next(results)
        renewed = threads.withdraw()
        with pytest.raises(WithdrawnError):
            list(results)
        assert (done, list(renewed.map(abs, [-1]))) == ([0], [1])
