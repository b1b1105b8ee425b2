"""Records to blocks: one element for each shard, in place of one for each record."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP

from bayes_stream.formats.reading.values import Conventions
from bayes_stream.learner.events import RECORD, REJECT, size_of
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.shards.shard import Block, Recipe, encode_block, shard_of

_BLOCK_BYTES = 32 << 20
_log = logging.getLogger(__name__)


class Placed(NamedTuple):
    """A record with where it came from, for `rejected`."""

    record: Any
    source: str
    place: int
    raw: str | None
    conventions: Conventions


class Pack(beam.DoFn):
    def __init__(self, layout: Layout, recipe: Recipe, shards: int) -> None:
        self._layout, self._model, self._shards = layout, recipe.model.fresh(), shards
        policy = recipe.policy
        self._needs_times = (policy.wait, policy.max_age, policy.expire_after) != (None,) * 3
        self._has_warned = False

    def start_bundle(self) -> None:
        self._parser = Parser(self._layout, self._model)
        self._size, self._earliest = 0, MAX_TIMESTAMP

    def process(self, element: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Any:
        event = self._parser.add(*element) if type(element) is Placed else self._parser.add(element)
        if event.action == REJECT and not self._has_warned:
            self._has_warned = True
            _log.warning("A record went to `rejected`, and others may follow: %s", event.x[1])
        if self._needs_times and event.time is None and event.action == RECORD:
            event.time = timestamp.micros if timestamp.micros >= 0 else None
        if timestamp.micros < self._earliest.micros:
            self._earliest = timestamp
        self._size += size_of(event.x)
        return self.finish_bundle() if self._size >= _BLOCK_BYTES else None

    def finish_bundle(self) -> Iterator[Any]:
        by_shard: dict[int, dict[str, bytes]] = defaultdict(dict)
        for key, batches in self._parser.take().items():
            by_shard[shard_of(key, self._shards)][key] = batches
        blocks = [(shard, encode_block(Block(batches))) for shard, batches in by_shard.items()]
        earliest, self._size, self._earliest = self._earliest, 0, MAX_TIMESTAMP
        return (GlobalWindows.windowed_value(block, earliest) for block in blocks)
