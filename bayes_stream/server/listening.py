"""A socket, and a thread that serves an application on it."""

import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

from bayes_stream.server.guard import TOKEN, Guard, is_loopback

_MOST_CONNECTIONS = 1000
_SHORTEST_TOKEN = 16


class Listener:
    """It takes its port at once, so that a mistake shows before a long history is learnt."""

    def __init__(self, host: str, port: int) -> None:
        self._token = os.environ.get(TOKEN, "").strip() or None
        if not is_loopback(host) and len(self._token or "") < _SHORTEST_TOKEN:
            raise ValueError(
                f"other machines could reach {host}, so set {TOKEN} to a secret of"
                f" {_SHORTEST_TOKEN} characters or more"
            )
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind((host, port))
        except (OSError, OverflowError) as error:
            self._socket.close()
            raise OSError(f"cannot serve on {host}:{port}: {error}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    @contextmanager
    def serving(self, app: Any) -> Iterator[None]:
        """Requests that have begun are answered before it ends."""
        config = uvicorn.Config(
            Guard(app, self._token),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        sys.setswitchinterval(0.0005)  # or each request would wait 5 ms for a thread that commits
        self._socket.listen(_MOST_CONNECTIONS)
        (thread := threading.Thread(target=server.run, args=([self._socket],))).start()
        logging.getLogger(__name__).info("Answering at %s/predict", self.url)
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()
