"""Records to blocks: one element for each shard, in place of one for each record."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows, WindowFn
from apache_beam.utils.timestamp import MAX_TIMESTAMP, MIN_TIMESTAMP, Timestamp

from bayes_stream.beam.learning import NAMESPACE
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.learner.events import Event, decode_batches, encode_batches, size_of
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.intake.shapes import Content
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.shard import Block, decode_block, encode_block, shard_of

_BLOCK_BYTES, _LARGEST, _RECORDS_AT_ONCE = 8 << 20, 64 << 20, 500
_EARLIEST = MIN_TIMESTAMP.micros + 1000  # runners keep milliseconds
_LATEST = MAX_TIMESTAMP.micros
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class Pack(beam.DoFn):
    """An element is a record, or a `Chunk` of them with where they came from."""

    def __init__(self, layout: Layout, recipe: Recipe, shards: int, content: Content = None):
        self._parser, self._shards = Parser(layout, recipe.model.fresh(), content), shards
        self._needs_times = recipe.policy.needs_times

    def start_bundle(self) -> None:
        self._parser.take()  # whatever a failed bundle left
        self._size, self._earliest = 0, _LATEST
        self._records: list[Any] = []
        self._timestamps: list[int] = []
        self._reached: dict[str, int] = {}

    def process(self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam) -> Any:
        micros = windowed.timestamp_micros
        if type(element) is Chunk:
            self._parse_records()
            self._parse(element, element.timestamps or [micros] * len(element.records))
            self._reached |= element.reached
            for what, count in element.passed.items():
                Metrics.counter(NAMESPACE, f"passed over: {what}").inc(count)
        else:
            self._records.append(element)
            self._timestamps.append(micros)
            if len(self._records) >= _RECORDS_AT_ONCE:
                self._parse_records()
        return self.finish_bundle() if self._size >= _BLOCK_BYTES else None

    def _parse_records(self) -> None:
        if self._records:
            self._parse(Chunk.of(self._records), self._timestamps)
            self._records, self._timestamps = [], []

    def _parse(self, chunk: Chunk, timestamps: Sequence[int]) -> None:
        self._earliest = min([self._earliest, *timestamps])
        events = self._parser.add(chunk)
        self._size += sum(
            [e.size if type(e) is Event else size_of(getattr(e, "raw", "")) for e in events]
        )
        for event, micros in (
            zip(events, timestamps) if max(timestamps, default=0) > _EARLIEST else ()
        ):
            if type(event) is Event and micros > _EARLIEST:
                event.timestamp = micros
                if self._needs_times and event.time is None and micros >= 0:
                    event.time = micros

    def finish_bundle(self) -> Iterator[Any]:
        self._parse_records()
        by_shard: dict[int, dict[str, bytes]] = defaultdict(dict)
        for key, batches in self._parser.take().items():
            by_shard[shard_of(key, self._shards)][key] = batches
        blocks = [
            (shard, encode_block(Block(batches, reached=self._reached)))
            for shard, batches in by_shard.items()
        ]
        earliest, self._size, self._earliest = Timestamp(micros=self._earliest), 0, _LATEST
        return (GlobalWindows.windowed_value(block, earliest) for block in blocks)


def once_each(
    element: Any,
    windows: Any,
    timestamp: Any = beam.DoFn.TimestampParam,
    window: Any = beam.DoFn.WindowParam,
) -> list[Any]:
    """Of an element's copies in sliding windows, the one in the window that ends first."""
    ends = (other.end for other in windows.assign(WindowFn.AssignContext(timestamp)))
    return [element] if window.end <= min(ends) else []


def gather(element: tuple[int, Iterable[bytes]], with_digest: bool) -> Iterator[tuple[int, bytes]]:
    """All of a shard's bounded input in few blocks, so that the intake can look ahead."""
    shard, blocks = element
    digest = _digest(map(decode_block, blocks)) if with_digest else 0
    by_key: dict[str, list[msgspec.Raw]] = defaultdict(list)
    size = 0
    for data in blocks:
        for key, batches in decode_block(data).batches.items():
            by_key[key] += _split(batches)
        # Each block may have to load its keys again, so one with many keys is larger.
        if (size := size + len(data)) >= min(max(len(by_key) << 16, 2 * _BLOCK_BYTES), _LARGEST):
            yield shard, _joined(by_key, digest)
            by_key, size = defaultdict(list), 0
    if by_key:
        yield shard, _joined(by_key, digest)


def _joined(by_key: dict[str, list[msgspec.Raw]], digest: int) -> bytes:
    return encode_block(Block({key: encode_batches(by_key[key]) for key in by_key}, digest=digest))


def _digest(blocks: Iterable[Block]) -> int:
    """Of the events, in any order. Zero if none has an id, as then equal ones may yet be new."""
    digest, has_ids = 0, False
    for key, data in (item for block in blocks for item in block.batches.items()):
        start = zlib.crc32(key.encode())
        for event in (event for batch in decode_batches(data) for event in batch.events):
            if type(event) is Event:
                event.timestamp, has_ids = None, has_ids or event.id is not None
            digest += zlib.crc32(encode_batches(event), start) ** 2
    return (digest % (1 << 62) or 1) if has_ids else 0
