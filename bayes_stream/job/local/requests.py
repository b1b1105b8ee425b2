"""Asking a job for a change, whether or not it is running. Requests are files in its folder."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from bayes_stream.formats import storage
from bayes_stream.job.local.folder import BusyError

_FOLDER = ".requests"


class Forget(msgspec.Struct, tag=True):
    id: str
    key: str | None = None
    record: Any = None


class Relabel(msgspec.Struct, tag=True):
    old: str
    new: str
    key: str | None = None


Request = Forget | Relabel


def ask(out: str, request: Request, see_to_it: Callable[[], None]) -> str:
    """What was done, in words. `see_to_it` opens the job, unless another process has it."""
    asked = Path(out, _FOLDER, f"{time.time_ns()}-{secrets.token_hex(4)}.asked")
    reply = asked.with_suffix(".reply")
    storage.write(str(asked), msgspec.json.encode(request))
    try:
        while not reply.exists():
            with suppress(BusyError):
                see_to_it()
                continue
            time.sleep(0.05)
        is_done, said = msgspec.json.decode(reply.read_bytes())
    finally:
        asked.unlink(missing_ok=True)
        reply.unlink(missing_ok=True)
    if not is_done:
        raise ValueError(said)
    return said


class RefusedError(ValueError):
    """A request cannot be met, and the job is none the worse."""


def answer(out: Path, obey: Callable[[Request], str]) -> None:
    for path in storage.files_in(str(out / _FOLDER), ".asked"):
        if data := storage.read(path):
            try:
                reply = True, obey(msgspec.json.decode(data, type=Request))
            except (RefusedError, msgspec.DecodeError) as error:
                reply = False, str(error)
            Path(path).unlink(missing_ok=True)
            storage.write(str(Path(path).with_suffix(".reply")), msgspec.json.encode(reply))
