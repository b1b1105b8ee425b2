"""A slice's events on their way from the reader, which may be another process, into the graph."""

import mmap
import os
import secrets
from pathlib import Path

import msgspec

FOLDER = ".spool"


def put(out: str, batches: dict[str, bytes]) -> str | None:
    if not batches:
        return None
    (path := Path(out, FOLDER, secrets.token_hex(8))).parent.mkdir(exist_ok=True)
    path.write_bytes(msgspec.msgpack.encode(batches))
    return str(path)


def take(path: str | None) -> dict[str, bytes]:
    if not path:
        return {}
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        os.unlink(path)
        return msgspec.msgpack.decode(data, type=dict[str, bytes])
