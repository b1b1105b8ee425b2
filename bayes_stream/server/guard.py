"""Who may ask."""

import hmac
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from starlette.responses import JSONResponse

TOKEN = "BAYES_STREAM_TOKEN"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """With a token, whoever has it. Without, programs on this machine, but not the web pages that
    a browser there has open: those send an Origin, or else another site's name as the Host."""

    def __init__(self, app: Any, token: str | None) -> None:
        self._app, self._wanted = app, token and f"Bearer {token}".encode()
        self._last_host: bytes | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        refusal = scope["path"] != "/healthz" and self._refusal(dict(scope["headers"]))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> JSONResponse | None:
        if self._wanted:
            if hmac.compare_digest(headers.get(b"authorization", b""), self._wanted):
                return None
            error = "send the header `Authorization: Bearer TOKEN`, with the server's token"
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
        if b"origin" not in headers and self._is_this_machine(headers.get(b"host", b"localhost")):
            return None
        error = f"requests from web pages, or to another host's name, need {TOKEN} to be set"
        return JSONResponse({"error": error}, 403)

    def _is_this_machine(self, host: bytes) -> bool:
        if host != self._last_host:
            try:
                if not is_loopback(urlsplit(f"//{host.decode('latin-1')}").hostname or ""):
                    return False
            except ValueError:
                return False
        self._last_host = host
        return True
