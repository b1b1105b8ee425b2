import asyncio

import pytest
from starlette.exceptions import HTTPException

from bayes_stream.server.queue import MOST_WAITING, Queue


def test_a_full_queue_refuses_at_once_and_loses_nothing_that_it_took():
    calls = []

    def answer(records):
        calls.append(len(records))
        return None if len(calls) < 3 else [{"n": n} for n in records]

    async def ask():
        queue = Queue(answer)
        taken = [queue.ask([0], 1), queue.ask(list(range(1, MOST_WAITING)), 1)]
        with pytest.raises(HTTPException, match="503"):
            queue.ask([-1], 1)
        return await asyncio.gather(*taken)

    first, rest = asyncio.run(ask())
    assert [row["n"] for row in first + rest] == list(range(MOST_WAITING))
    assert calls == [MOST_WAITING] * 3
