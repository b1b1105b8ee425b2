"""Our servers, as real processes."""

import http.client
import json
from contextlib import contextmanager

from tests import jobs


class Client:
    def __init__(self, port, **headers):
        self.port, self._headers = port, headers
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def send(self, path, body=None, **headers):
        """The status, and the reply."""
        data = body if body is None or type(body) is bytes else json.dumps(body)
        self._connection.request(
            "GET" if body is None else "POST", path, data, self._headers | headers
        )
        reply = self._connection.getresponse()
        is_json = reply.getheader("content-type") == "application/json"
        return reply.status, json.load(reply) if is_json else reply.read().decode()

    def ok(self, path, body=None):
        status, reply = self.send(path, body)
        assert status == 200, reply
        return reply

    def close(self):
        self._connection.close()


def is_up(port):
    try:
        return Client(port).send("/healthz")[0] == 200
    except OSError:
        return False


@contextmanager
def serving(*arguments, command=jobs.COMMAND, stop=True, **options):
    """The port is the last argument. Unless it is to `stop` in good order, it is killed."""
    port = jobs.free_port()
    with jobs.running(*command, *arguments, port, cwd=jobs.ROOT, **options) as process:
        jobs.eventually(lambda: process.poll() is not None or is_up(port))
        assert process.poll() is None
        yield (client := Client(port))
        client.close()
        if stop:
            process.terminate()
            assert process.wait(60) == 0
