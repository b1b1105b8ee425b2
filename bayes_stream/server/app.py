"""The routes."""

import asyncio
from codecs import BOM_UTF8
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from bayes_stream.formats.avro import to_json
from bayes_stream.formats.reading.records import MAX_RECORD_SIZE
from bayes_stream.job.vitals import vitals
from bayes_stream.monitoring.exporter import ReportCollector
from bayes_stream.server.openapi import description
from bayes_stream.server.queue import MOST_BYTES, Answer, Queue, busy

LARGEST_BODY, LONGEST_LIST = MAX_RECORD_SIZE, 1000
_SLOWEST_BODY = 30.0  # seconds


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")


async def _refused(_: Request, error: Any) -> Response:
    return _json({"error": error.detail}, error.status_code, error.headers)


def _check_size(size: int) -> None:
    if size > LARGEST_BODY:
        raise HTTPException(413, f"a body may have {LARGEST_BODY >> 20} MiB at most")


class _Door:
    """Takes one object or a list of them, and answers in kind."""

    def __init__(self, answer: Answer) -> None:
        self._queue, self._arriving = Queue(answer), 0

    async def enter(self, request: Request) -> Response:
        try:
            given = msgspec.json.decode((body := await self._body(request)).removeprefix(BOM_UTF8))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise HTTPException(400, f"the body is not JSON in UTF-8: {error}") from None
        if type(given) is dict:
            (row,) = await self._queue.ask([given], len(body))
            return _json(row, 422 if "error" in row and "key" not in row else 200)
        if type(given) is not list:
            raise HTTPException(400, "the body must be a JSON object, or a list of them")
        if len(given) > LONGEST_LIST:
            raise HTTPException(413, f"a list may hold {LONGEST_LIST:,} records at most")
        return _json(given and await self._queue.ask(given, len(body)))

    async def _body(self, request: Request) -> bytes:
        body = bytearray()
        _check_size(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(_SLOWEST_BODY):
                async for part in request.stream():
                    body += part
                    self._arriving += len(part)
                    _check_size(len(body))
                    if self._arriving > MOST_BYTES:
                        raise busy("too many bodies are arriving")
        except TimeoutError, ClientDisconnect:
            raise HTTPException(408, "the body did not arrive in time") from None
        finally:
            self._arriving -= len(body)
        return bytes(body)


def application(folder: str, predict: Answer, label: Answer | None) -> Starlette:
    """For the job in a folder. With no `label`, it only answers."""
    (registry := CollectorRegistry()).register(collector := ReportCollector(folder, vitals=vitals))
    described = description(label is not None, LONGEST_LIST)

    def metrics(_: Request) -> Response:
        collector.refresh()
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def health(_: Request) -> Response:
        return _json({"status": "ok"})

    async def openapi(_: Request) -> Response:
        return _json(described)

    async def cannot_learn(_: Request) -> Response:
        raise HTTPException(405, "this server only answers; send labels to its job's input")

    routes = [
        Route("/predict", _Door(predict).enter, methods=["POST"]),
        Route("/label", _Door(label).enter if label else cannot_learn, methods=["POST"]),
        Route("/healthz", health),
        Route("/metrics", metrics),
        Route("/openapi.json", openapi),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refused})
