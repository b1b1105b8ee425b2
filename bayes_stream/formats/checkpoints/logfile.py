"""Checkpoint files: Avro logs of what has happened to each key."""

import io
import os
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal

import fastavro
import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from bayes_stream.formats import avro, schemas
from bayes_stream.formats.state import VERSION, StateError

SEEDS = "seed", "base"
_TAIL = 4 << 20  # bytes
_SETTINGS_KEY = "bayes_stream.settings"


class Entry(msgspec.Struct, gc=False):
    """A key's state is its last `snapshot`, if any, with the `events` since then replayed.

    Of an `expired` key only its next sequence number is left, and of a `dropped` one nothing.
    A `page` holds some of the records that a key remembers. A `seed` is the snapshot that new keys
    start from, and a `base` is one that some keys did; they belong to no key.
    """

    key: str
    kind: Literal["snapshot", "events", "expired", "dropped", "page", "seed", "base"]
    data: bytes
    stamp: int = 0  # random; names the state after this entry
    clock: int | None = None  # the key's latest event time
    due: int | None = None  # the earliest time among its events that wait for their turn
    records: int = 0  # how many its data holds, apart from a snapshot's waiting ones
    version: int = VERSION  # the format of its data
    seed: int = 0  # on a key's first events, the stamp of the seed that it started from
    pages: bytes = b""  # the stamps of those that a snapshot needs

    @property
    def replaces_all(self) -> bool:
        """Whether its key's earlier entries no longer count, apart from its `pages`."""
        return self.kind in ("snapshot", "expired", "dropped")

    @property
    def page_stamps(self) -> list[int]:
        return np.frombuffer(self.pages, "<i8").tolist()

    def checksum(self) -> int:
        rest: list[Any] = [self.key, self.kind, self.stamp, self.clock, self.due]
        rest += [self.records, self.version] if self.version > 1 else []
        rest += [self.seed, self.pages] if self.seed or self.pages else []
        return zlib.crc32(self.data, zlib.crc32(msgspec.msgpack.encode(rest)))


def stamps_as_bytes(stamps: list[int]) -> bytes:
    return np.array(stamps, "<i8").tobytes()


def seed_entry(data: bytes) -> Entry:
    """Equal seeds have equal stamps, so each is stored once."""
    return Entry("", "seed", data, (xxh3_64_intdigest(data) >> 2) + 1)


def header(settings: Any) -> bytes:
    return avro.Container(schemas.ENTRY, **{_SETTINGS_KEY: avro.to_json(settings).decode()}).header


def check_end(log: Path, size: int) -> None:
    """Damage is likeliest there. The rest of a log is checked as it is read."""
    with open(log, "rb") as file:
        read(file, str(log))
        start = os.pread(file.fileno(), file.tell(), 0)  # its header
        file.seek(max(size - _TAIL, 0))
        blocks = avro.after_first_marker(file.read(min(size, _TAIL)))
    deque(read(io.BytesIO(start + blocks), str(log))[1], maxlen=0)


def damaged(name: Any, cause: Any) -> StateError:
    return StateError(
        f"the checkpoint {name} is damaged ({cause}). Restore the folder from a backup, or start"
        " again in a new one."
    )


def read(file: IO[bytes], name: str, size: int | None = None) -> tuple[Any, Iterator[Entry]]:
    """The settings that a file was written under, and the entries in its first `size` bytes."""
    try:
        blocks = avro.open_rows(file, name, fastavro.block_reader)
        return msgspec.json.decode(blocks.metadata[_SETTINGS_KEY]), _entries(
            blocks, file, name, size
        )
    except StateError:
        raise
    except Exception as error:  # fastavro raises whatever the stray bytes lead to
        raise damaged(name, repr(error)) from error


def _entries(blocks: Any, file: IO[bytes], name: str, size: int | None) -> Iterator[Entry]:
    try:
        while file.tell() != size and (block := next(blocks, None)):
            for row in block:
                checksum, entry = row.pop("checksum"), Entry(**{"version": 1} | row)
                if entry.checksum() != checksum:
                    raise ValueError(f"wrong checksum for key {entry.key!r:.80}")
                yield entry
    except Exception as error:
        raise damaged(name, repr(error)) from error
    if size not in (None, file.tell()):
        raise damaged(name, "it was cut short")
