"""The thread pool, with tasks written in Python so that a test decides who waits for whom."""

import ctypes
import threading
import time

import pytest

from refops.jit.pool import THREADED, Pool

TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
PATIENCE = 30  # seconds, reached only by a test that fails


@pytest.fixture
def pool():
    pool = Pool(3)
    yield pool
    pool.close()


def run(pool, size, step, action=lambda: None):
    """The thread that ran each element, in order."""
    done = []

    @TASK
    def task(words, start, stop):
        action()
        done.extend((k, threading.current_thread()) for k in range(start, stop))

    pool.run(ctypes.cast(task, ctypes.c_void_p).value, size, step, ())
    assert sorted(k for k, _ in done) == list(range(size))
    return {thread for _, thread in done}


@pytest.mark.parametrize("step", [1, 2, 7, 100])
def test_every_element_is_run_once(pool, step):
    for size in range(1, 40):
        run(pool, size, step)


def test_helpers_wake_and_the_caller_waits_for_them(pool):
    barrier, caller = threading.Barrier(3), threading.current_thread()

    def meet():
        barrier.wait(PATIENCE)
        time.sleep(0 if threading.current_thread() is caller else 0.1)

    for _ in range(2):
        assert len(run(pool, 3, 1, meet)) == 3
        time.sleep(0.05)


def test_the_caller_does_not_wait_for_helpers_that_get_no_core(pool, monkeypatch):
    scheduled = threading.Event()
    monkeypatch.setattr(pool, "_serve", lambda me: scheduled.wait(PATIENCE))
    assert run(pool, 12, 1) == {threading.current_thread()}
    assert all(helper.is_alive() for helper in pool._helpers)
    scheduled.set()


def test_a_second_caller_works_alone(pool):
    inner = []
    run(pool, THREADED, THREADED, lambda: inner.append(run(pool, 12, 1)))
    assert [len(threads) for threads in inner] == [1]


def test_the_caller_works_alone_when_no_thread_can_start(pool, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert run(pool, 12, 1) == {threading.current_thread()}


def test_a_closed_pool_has_no_threads_and_still_works(pool):
    run(pool, 12, 1)
    pool.close()
    assert [helper.is_alive() for helper in pool._helpers] == [False, False]
    assert run(pool, 12, 1) == {threading.current_thread()}
