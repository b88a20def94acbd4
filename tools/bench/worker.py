"""A process that runs functions on request, and is stopped in between."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar
from unittest.mock import patch

T = TypeVar("T")


class Failed(Exception):
    """The function raised, or its process died."""


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


def serve(pipe: Connection) -> None:
    # The kernel hangs up a stopped process group whose parent dies, so none is left behind.
    os.setpgid(0, 0)
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(function(*arguments))
        except Exception as error:
            pipe.send(error if isinstance(error, Failed) else Failed(describe(error)))


class Worker:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.environment = environment or {}
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,))
        with patch.dict(os.environ, self.environment), theirs:
            self.process.start()

    def send_signal(self, number: int) -> None:
        if self.process.pid and self.process.is_alive():
            os.kill(self.process.pid, number)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        self.send_signal(signal.SIGCONT)
        try:
            self.pipe.send((function, arguments))
            result: T | Failed = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode
            self.start()
            raise Failed(f"its process ended with code {code}") from None
        self.send_signal(signal.SIGSTOP)
        if isinstance(result, Failed):
            raise result
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pipe.close()
        self.send_signal(signal.SIGCONT)
        self.process.join(timeout=2)
        self.process.kill()
        self.process.join()
