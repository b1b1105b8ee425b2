"""The reader as a step of a pipeline, whose offsets the runner keeps with its other state."""

import time
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.core import RestrictionProvider, WatermarkEstimatorProvider
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints import launches
from bayes_stream.formats.checkpoints.saved import FOLDER
from bayes_stream.job.draining import LOOK_EVERY
from bayes_stream.job.kafka.clients import READERS
from bayes_stream.job.kafka.reader import Offsets, Reader
from bayes_stream.job.messages import Decoder
from bayes_stream.job.topics import Topic

_LANES = 8
_AT_ONCE = 5000  # messages
_LAG = 2.0  # seconds; how much earlier than its arrival a message's time may be
_REST = 5.0  # seconds, for a lane with no partition
_DONE = b""
_readers: dict[tuple[str, int], Reader] = {}  # this worker's, which keep their connections


@lru_cache(1)
def _exists(path: str, period: float) -> bool:
    return storage.is_file(path)


class _Tracker(RestrictionTracker):
    """A restriction is the offsets to go on from, as JSON."""

    def __init__(self, restriction: bytes) -> None:
        self._restriction = restriction

    def current_restriction(self) -> bytes:
        return self._restriction

    def current_progress(self) -> Any:
        return RestrictionProgress(completed=0, remaining=1)

    def try_claim(self, offsets: Offsets | None) -> bool:
        """None ends it."""
        if self._restriction != _DONE:
            self._restriction = _DONE if offsets is None else msgspec.json.encode(offsets)
        return self._restriction != _DONE

    def try_split(self, fraction: float) -> tuple[bytes, bytes] | None:
        if fraction or self._restriction == _DONE:
            return None
        rest, self._restriction = self._restriction, _DONE
        return _DONE, rest

    def check_done(self) -> None:
        if self._restriction != _DONE:
            raise ValueError("a topic has no end")

    def is_bounded(self) -> bool:
        return False


class ReadLane(beam.DoFn, RestrictionProvider, WatermarkEstimatorProvider):
    """Its elements are the numbers below `lanes`."""

    def __init__(self, topic: Topic, decoder: Decoder, offsets: Offsets, out: str | None) -> None:
        self._topic, self._decoder, self._offsets = topic, decoder, offsets
        self._request = out and launches.drain_request(storage.join(out, FOLDER))
        self.lanes = int(topic.options.get(READERS, _LANES))

    def initial_restriction(self, lane: int) -> bytes:
        own = {n: at for n, at in self._offsets.items() if int(n) % self.lanes == lane}
        return msgspec.json.encode(own)

    def create_tracker(self, restriction: bytes) -> _Tracker:
        return _Tracker(restriction)

    def restriction_size(self, lane: int, restriction: bytes) -> int:
        return 1

    def restriction_coder(self) -> Any:
        return beam.coders.BytesCoder()

    def initial_estimator_state(self, lane: int, restriction: bytes) -> Any:
        return Timestamp(0)

    def create_watermark_estimator(self, watermark: Any) -> Any:
        return ManualWatermarkEstimator(watermark)

    def estimator_state_coder(self) -> Any:
        return beam.coders.TimestampCoder()

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        lane: int,
        bundle: Any = beam.DoFn.BundleFinalizerParam,
        tracker: Any = beam.DoFn.RestrictionParam(),  # noqa: B008
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(),  # noqa: B008
    ) -> Iterator[Any]:
        if (restriction := tracker.current_restriction()) == _DONE:
            return
        if self._request and _exists(self._request, time.monotonic() // LOOK_EVERY):
            tracker.try_claim(None)
            return
        reader = self._reader(lane, msgspec.json.decode(restriction))
        chunks = reader.read(_AT_ONCE)
        offsets, behind = dict(reader.offsets), list(reader.behind.values())
        _readers[self._topic.url, lane] = reader
        if not tracker.try_claim(offsets):
            return
        for chunk in chunks:
            yield TimestampedValue(chunk, Timestamp(micros=min(chunk.timestamps or [0])))
        reached = Timestamp(micros=min([*behind, round((time.time() - _LAG) * 1e6)]))
        watermark.set_watermark(max(reached, watermark.current_watermark()))
        if reader.has_news_for_its_group():  # seldom: a bundle that waits for this holds memory
            bundle.register(partial(self._acknowledge, lane, offsets))
        tracker.defer_remainder(Duration(0 if offsets else _REST))

    def _reader(self, lane: int, offsets: Offsets) -> Reader:
        if reader := _readers.pop((self._topic.url, lane), None):
            if reader.offsets == offsets:
                return reader
            reader.close()
        return Reader(self._topic, self._decoder, offsets, True, lane, self.lanes)

    def _acknowledge(self, lane: int, offsets: Offsets) -> None:
        if reader := _readers.get((self._topic.url, lane)):
            reader.acknowledge(offsets)
