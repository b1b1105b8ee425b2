"""A generator run in a process of its own, a little ahead of the process that wants them."""

import gc
import importlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from typing import Any

from bayes_stream.job.sources import Files, Options, by_kind

WORTH_A_PROCESS = 4 << 20  # bytes of files; so many are read beside the learning, not between
_LOG = logging.getLogger("bayes_stream")


class Helper:
    """A process that imports a module at once, and later runs a generator for us.

    It has a session of its own, so that Ctrl-C is ours to handle. If we are killed, it ends when
    it next has something to send.
    """

    def __init__(self, module: str) -> None:
        self._connection, theirs = Pipe()
        os.set_inheritable(theirs.fileno(), True)
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), module],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                close_fds=False,  # an input may be named /dev/fd/3
                start_new_session=True,
            )

    def ahead[Item](self, generate: Callable[[], Iterator[Item]]) -> Generator[Item]:
        """The items, errors and log messages of `generate()`, which starts at once."""
        with suppress(ConnectionError):  # receiving will say that it has died
            self._connection.send((generate, _LOG.getEffectiveLevel()))
        return _received(self._connection)

    def close(self) -> None:
        with self._child, self._connection:
            self._child.kill()


def helper_for(names: Sequence[str]) -> AbstractContextManager[Helper | None]:
    """One to read inputs, if they are worth it. Start it early: it has Numba to load too."""
    if list(by_kind(names)) != [Files] or Files(names, Options(follow=True)).size < WORTH_A_PROCESS:
        return nullcontext()
    return closing(Helper("bayes_stream.job.local.slices"))


def _received(connection: Connection) -> Generator[Any]:
    while True:
        try:
            message = connection.recv()
        except EOFError, OSError:
            raise ChildProcessError("the process that reads the input has died") from None
        if isinstance(message, StopIteration):
            return
        if isinstance(message, Exception):
            raise message
        if isinstance(message, logging.LogRecord):
            _LOG.handle(message)
        else:
            yield message


class _Outbox:
    """Sends in a thread, so that one message may wait while the next is made."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._thread = connection, ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None

    def put_nowait(self, message: Any) -> None:
        if self._sending:
            self._sending.result()
        self._sending = self._thread.submit(self._connection.send_bytes, pickle.dumps(message))


def _serve(connection: Connection, module: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager sends it to every process
    gc.set_threshold(200_000)  # imports and records make much, and few cycles
    importlib.import_module(module)
    generate, level = connection.recv()
    outbox: Any = _Outbox(connection)
    _LOG.addHandler(QueueHandler(outbox))
    _LOG.setLevel(level)
    try:
        for item in generate():
            outbox.put_nowait(item)
        outbox.put_nowait(StopIteration())
    except (ValueError, OSError) as error:
        error.add_note(traceback.format_exc())
        outbox.put_nowait(error)


if __name__ == "__main__":
    with suppress(ConnectionError, EOFError):  # nobody is left to tell
        _serve(Connection(int(sys.argv[1])), sys.argv[2])
