"""Checkpoint files: Avro logs of what has happened to each key."""

import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, Literal

import fastavro
import msgspec

from bayes_stream.formats import avro, schemas
from bayes_stream.formats.state import VERSION, StateError
from bayes_stream.formats.storage import Part

_SETTINGS_KEY = "bayes_stream.settings"
_UP_TO_DATA = fastavro.parse_schema(
    schemas.ENTRY | {"fields": [*schemas.ENTRY["fields"][:-1], {"name": "size", "type": "long"}]}
)


class Entry(msgspec.Struct, gc=False):
    """A key's state is its last `snapshot`, if any, with the `events` since then replayed.

    Of an `expired` key only its next sequence number is left, and of a `dropped` one nothing.
    A `seed` is the model that new keys start from, and belongs to no key.
    """

    key: str
    kind: Literal["snapshot", "events", "expired", "dropped", "seed"]
    data: bytes
    stamp: int = 0  # random; names the state after this entry
    clock: int | None = None  # the key's latest event time
    due: int | None = None  # the earliest time among its events that wait for their turn
    records: int = 0  # how many its data holds, apart from a snapshot's waiting ones
    version: int = VERSION  # the format of its data

    def checksum(self) -> int:
        rest: list[Any] = [self.key, self.kind, self.stamp, self.clock, self.due]
        rest += [self.records, self.version] if self.version > 1 else []
        return zlib.crc32(self.data, zlib.crc32(msgspec.msgpack.encode(rest)))


def header(settings: Any) -> bytes:
    return avro.Container(schemas.ENTRY, **{_SETTINGS_KEY: avro.to_json(settings).decode()}).header


def blocks_of(entries: Iterable[Entry]) -> list[Part]:
    """One for each entry. Its data, the last field, is not copied: it may be a large model."""
    parts: list[Part] = []
    for entry in entries:
        row = msgspec.structs.asdict(entry) | {
            "checksum": entry.checksum(),
            "size": len(entry.data),
        }
        parts += avro.block(1, avro.encoded(_UP_TO_DATA, row), entry.data)
    return parts


def damaged(name: Any, cause: Any) -> StateError:
    return StateError(
        f"the checkpoint {name} is damaged ({cause}). Restore the folder from a backup, or start"
        " again in a new one."
    )


def read(file: IO[bytes], name: str) -> tuple[Any, Iterator[Entry]]:
    """The settings that a file was written under, and its entries."""
    try:
        reader = avro.open_rows(file, name)
        return msgspec.json.decode(reader.metadata[_SETTINGS_KEY]), _entries(reader, name)
    except StateError:
        raise
    except Exception as error:  # fastavro raises whatever the stray bytes lead to
        raise damaged(name, repr(error)) from error


def _entries(reader: Any, name: str) -> Iterator[Entry]:
    try:
        for row in reader:
            checksum, entry = row.pop("checksum"), Entry(**{"version": 1} | row)
            if entry.checksum() != checksum:
                raise ValueError(f"wrong checksum for key {entry.key!r:.80}")
            yield entry
    except Exception as error:
        raise damaged(name, repr(error)) from error
