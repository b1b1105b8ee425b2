"""A shard in a runner's state: a bag of changes, and a stamp that names their sum."""

import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from bayes_stream import migrations
from bayes_stream.formats import state
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.learner.shards import origins
from bayes_stream.learner.shards.shard import Shard

# Dataflow allows a state value 80 MB, and all that a bundle writes for one key about 180 MB.
_PIECE, ALLOWANCE = 8 << 20, 48 << 20
Backlog = deque[memoryview]  # the pieces that a copy of the shard still lacks


class Stamp(msgspec.Struct):
    version: int
    settings: int  # a checksum of them
    stamp: int = 0
    pieces: int = 0
    timer: int | None = None
    checkpointed: float = msgspec.field(default_factory=time.time)
    digest: int = 0  # of the shard's input, if that is bounded
    launch: int = 0  # that had the same input, if this one repeats it
    reached: dict[str, int] = {}  # as in its blocks
    bag: int = 0  # which of the two counts
    origin: int | None = None  # the launch whose starting state the bag adds to, if it lacks that


class Change(msgspec.Struct, omit_defaults=True):
    """What one call added to the bag: entries, or else the block that gives them."""

    entries: list[Entry] = []
    settings: dict[str, Any] | None = None
    block: bytes | None = None


class ShardState:
    """A change too large for one bundle is not stored. Its block is, and so are later ones,
    while the whole shard is copied to a second bag in parts. Then the bags change places."""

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

    def read(self, head: Stamp, bags: Sequence[Any]) -> list[Change]:
        changes = list(_changes_in(bags[head.bag]))
        if stored := next((change.settings for change in changes if change.settings), None):
            origins.require_same(stored, self._settings, "the runner")
        elif changes and head.settings != migrations.settings_checksum_1(self._settings):
            raise state.StateError(
                "the runner's state was made under another model, policy or number of shards."
                " Restore the old settings, or start a new job from the old one's checkpoint."
            )
        return changes

    def write(
        self,
        head: Stamp,
        bags: Sequence[Any],
        shard: Shard,
        backlog: Backlog,
        block: bytes,
        entries: list[Entry] | None,
        allowance: int,
    ) -> int:
        """Store a block's entries, or with None the whole shard. Returns the bytes written."""
        head.version, head.settings = state.VERSION, self._checksum
        bag, spare = bags[head.bag], bags[1 - head.bag]
        if entries is not None:
            pieces = _pieces(Change(entries))
            if not backlog and sum(map(len, pieces)) <= max(allowance, 2 * len(block)):
                return sum(_add(head, bag, piece) for piece in pieces)
        if entries is None or not backlog:
            spare.clear()
            backlog.clear()
            pieces = _pieces(Change(list(shard.logs.entries()), self._settings))
        backlog += pieces
        written = 0
        while backlog and written < allowance:
            written += _add(head, spare, backlog.popleft())
        if backlog:
            pieces = _pieces(Change(settings=self._settings, block=block))
            return written + sum(_add(head, bag, piece) for piece in pieces)
        bag.clear()
        head.bag, head.origin = 1 - head.bag, None
        return written


def _pieces(change: Change) -> list[memoryview]:
    """A bag has no order, so each piece will start with its number; a change, with its size."""
    framed = bytearray(8)
    msgspec.msgpack.Encoder().encode_into(change, framed, 8)
    framed[:8] = (len(framed) - 8).to_bytes(8)
    return [memoryview(framed)[start : start + _PIECE] for start in range(0, len(framed), _PIECE)]


def _add(head: Stamp, bag: Any, piece: memoryview) -> int:
    bag.add(head.pieces.to_bytes(8) + piece)
    head.pieces += 1
    return len(piece)


def _changes_in(bag: Any) -> Iterator[Change]:
    rest = memoryview(b"".join(piece[8:] for piece in sorted(bag.read())))
    while rest:
        end = 8 + int.from_bytes(rest[:8])
        yield msgspec.convert(migrations.runner_change(msgspec.msgpack.decode(rest[8:end])), Change)
        rest = rest[end:]
