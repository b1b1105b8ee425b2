"""Requests that came at the same moment are answered together, which costs little more than one."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException

MOST_WAITING, MOST_BYTES = 10_000, 64 << 20  # records, and their size
_PATIENCE = 10.0  # seconds that a request may wait for busy learners
Answer = Callable[[list[Any]], list[dict[str, Any]] | None]  # None if it is busy


def busy(why: str) -> HTTPException:
    return HTTPException(503, f"{why}; nothing was taken, so send it again", {"Retry-After": "1"})


class Queue:
    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._records: list[Any] = []
        self._waiting: list[tuple[asyncio.Future[Any], int]] = []  # each with where its records end
        self._size = 0

    def ask(self, records: list[Any], size: int) -> asyncio.Future[list[dict[str, Any]]]:
        if len(self._records) + len(records) > MOST_WAITING or self._size + size > MOST_BYTES:
            raise busy("too many records are waiting")
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush, loop.time() + _PATIENCE)
        self._records += records
        self._size += size
        self._waiting.append((future := loop.create_future(), len(self._records)))
        return future

    def _flush(self, deadline: float) -> None:
        loop, failure, start = asyncio.get_running_loop(), busy("the job is busy"), 0
        try:
            if (rows := self._answer(self._records)) is None and loop.time() < deadline:
                loop.call_soon(self._flush, deadline)
                return
        except Exception as error:
            logging.getLogger(__name__).warning("Cannot answer: %s", error)
            rows, failure = None, HTTPException(500, "the job has failed; its log says why")
        for future, stop in self._waiting:
            if not future.done():
                future.set_exception(failure) if rows is None else future.set_result(
                    rows[start:stop]
                )
            start = stop
        self._records, self._waiting, self._size = [], [], 0
