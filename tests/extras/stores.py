"""An S3 server and a small schema registry, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


@contextmanager
def _serving(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def s3(bucket):
    """Gives Beam's options for it, and a list of the requests that it has had."""
    app, requests = DomainDispatcherApplication(create_backend_app), []

    def counting(environ, start_response):
        requests.append((environ["REQUEST_METHOD"], environ["RAW_URI"]))
        return app(environ, start_response)

    with _serving(make_server("127.0.0.1", 0, counting, threaded=True)) as url:
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        boto3.client("s3", "us-east-1", endpoint_url=url, **keys).create_bucket(Bucket=bucket)
        options = {"endpoint_url": url, "region_name": "us-east-1"}
        options |= {"access_key_id": "dummy", "secret_access_key": "dummy"}
        yield [f"--s3_{name}={value}" for name, value in options.items()], requests


def registry(schemas):
    """Answers as Confluent's does, for these schemas by id."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            schema = schemas.get(int(self.path.removeprefix("/schemas/ids/")))
            self.send_response(200 if schema else 404)
            self.end_headers()
            reply = {"schema": json.dumps(schema)} if schema else {"error_code": 40403}
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    return _serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
