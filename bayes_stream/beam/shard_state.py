"""A shard in a runner's state: a bag of changes, and a stamp that names their sum."""

import time
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

from bayes_stream import migrations
from bayes_stream.formats import state
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.learner.shards import origins

_PIECE = 16 << 20  # bytes; Dataflow allows a state value 80 MB


class Stamp(msgspec.Struct):
    version: int
    settings: int  # a checksum of them
    stamp: int = 0
    pieces: int = 0
    timer: int | None = None
    checkpointed: float = msgspec.field(default_factory=time.time)
    digest: int = 0  # of the shard's input, if that is bounded
    launch: int = 0  # that had the same input, if this one repeats it


class Change(msgspec.Struct, omit_defaults=True):
    """What one call added to the bag. The first since it was emptied has the settings."""

    entries: list[Entry]
    settings: dict[str, Any] | None = None


class ShardState:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._checksum = settings, zlib.crc32(state.pack(settings))

    def read_stamp(self, stored: bytes | None) -> Stamp:
        if not stored:
            return Stamp(state.VERSION, self._checksum)
        head = msgspec.convert(migrations.runner_stamp(msgspec.msgpack.decode(stored)), Stamp)
        state.check_version(head.version, "the runner's state")
        return head

    def is_current(self, head: Stamp) -> bool:
        """Whether it was written by this release, under these very settings."""
        return head.version == state.VERSION and head.settings == self._checksum

    def read(self, head: Stamp, bag: Any) -> list[Entry]:
        changes = list(_changes_in(bag))
        if changes[0].settings:
            origins.require_same(changes[0].settings, self._settings, "the runner")
        elif head.settings != migrations.settings_checksum_1(self._settings):
            raise state.StateError(
                "the runner's state was made under another model, policy or number of shards."
                " Restore the old settings, or start a new job from the old one's checkpoint."
            )
        return [entry for change in changes for entry in change.entries]

    def write(self, head: Stamp, bag: Any, entries: list[Entry], whole: bool) -> int:
        """Returns the bytes written."""
        if whole:
            bag.clear()
            head.version, head.settings = state.VERSION, self._checksum
        change = msgspec.msgpack.encode(Change(entries, self._settings if whole else None))
        framed = len(change).to_bytes(8) + change
        for start in range(0, len(framed), _PIECE):
            bag.add(head.pieces.to_bytes(8) + framed[start : start + _PIECE])
            head.pieces += 1
        return len(framed)


def _changes_in(bag: Any) -> Iterator[Change]:
    """A bag has no order, so each piece starts with its number, and each change with its size."""
    rest = memoryview(b"".join(piece[8:] for piece in sorted(bag.read())))
    while rest:
        end = 8 + int.from_bytes(rest[:8])
        yield msgspec.convert(migrations.runner_change(msgspec.msgpack.decode(rest[8:end])), Change)
        rest = rest[end:]
