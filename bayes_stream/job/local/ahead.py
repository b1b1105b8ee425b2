"""A generator run in a process of its own, one item ahead of the process that wants them."""

import gc
import logging
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from types import SimpleNamespace
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_LOG = logging.getLogger("bayes_stream")


@contextmanager
def ahead(generate: Callable[[], Iterator[_Item]]) -> Iterator[Iterator[_Item]]:
    """The items, errors and log messages of `generate()`, which starts at once.

    The child has a session of its own, so that Ctrl-C is ours to handle. If we are killed, it
    ends when it next has something to send.
    """
    ours, theirs = Pipe()
    os.set_inheritable(theirs.fileno(), True)
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            close_fds=False,  # an input may be named /dev/fd/3
            start_new_session=True,
        )
    with child, ours:
        try:
            ours.send((sys.path, _LOG.getEffectiveLevel()))
            ours.send(generate)
            yield _received(ours)
        finally:
            child.kill()


def _received(connection: Connection) -> Iterator[Any]:
    while True:
        try:
            message = connection.recv()
        except (EOFError, OSError):
            raise ChildProcessError("the process that reads the input has died") from None
        if isinstance(message, StopIteration):
            return
        if isinstance(message, Exception):
            raise message
        if isinstance(message, logging.LogRecord):
            _LOG.handle(message)
        else:
            yield message


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager sends it to every process
    sys.path, level = connection.recv()
    generate = connection.recv()
    gc.freeze()
    gc.set_threshold(50_000)  # records are many, and have no cycles
    queue: Any = SimpleNamespace(put_nowait=connection.send)
    _LOG.addHandler(QueueHandler(queue))
    _LOG.setLevel(level)
    try:
        for item in generate():
            connection.send(item)
        connection.send(StopIteration())
    except (ValueError, OSError) as error:
        error.add_note(traceback.format_exc())
        connection.send(error)


if __name__ == "__main__":
    with suppress(ConnectionError, EOFError):  # nobody is left to tell
        _serve(Connection(int(sys.argv[1])))
