"""A local job's input, read and parsed one slice at a time."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from bayes_stream.formats.reading.readers import SAMPLE
from bayes_stream.job import preflight
from bayes_stream.job.sources import Inputs, Options
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.models.descriptions import build

_FIRST_BYTES, _MOST_BYTES = 10 << 20, 32 << 20  # few at first, so that learning starts soon
_MOST_KEYS = 15_000  # each has a report in memory until the slice ends
_LONGEST_READ = 0.1  # seconds, of a live input


class Slice(NamedTuple):
    batches: dict[str, bytes]
    records: int
    positions: dict[str, Any]  # just after it
    keyed: bool  # whether records have turned out to have keys
    share: float | None  # of the input's bytes
    full: bool  # whether more was ready
    last: bool


@dataclass(frozen=True)
class Slicer:
    """Plain data until it is read, so that another process can do the reading."""

    names: Sequence[str]
    options: Options
    most_records: int
    model: dict[str, Any]  # its description
    keyed: bool | None  # as for the parser
    is_new: bool  # whether the folder has yet to accept a record
    trained: bool

    def slices(self) -> Generator[Slice, None, None]:
        """Empty ones while a live input has nothing new."""
        model, layout = build(self.model, allow_imports=True), self.options.fields
        parser, size, unchecked = Parser(layout, model, keyed=self.keyed), _FIRST_BYTES, self.is_new
        with closing(Inputs(self.names, self.options)) as inputs:
            while True:
                first, full = self._fill(parser, inputs, size)
                last, count = not full and not inputs.is_live, parser.count
                if unchecked and parser.names and (last or count >= SAMPLE):
                    lenient = self.options.follow or self.trained
                    preflight.check_names(layout, parser.names, lenient)
                if unchecked and count:
                    preflight.check_values(layout, model, first[:SAMPLE])
                    unchecked = False
                batches, keyed = parser.take(), bool(parser.keyed)
                yield Slice(batches, count, inputs.positions, keyed, inputs.share, full, last)
                if last:
                    return
                size = _MOST_BYTES if full else size

    def _fill(self, parser: Parser, inputs: Inputs, most_bytes: int) -> tuple[Sequence[Any], bool]:
        """Returns the first records, and whether it stopped for want of room."""
        size, deadline = 0, time.monotonic() + _LONGEST_READ
        first: Sequence[Any] = ()
        while parser.count < self.most_records and size < most_bytes and parser.keys < _MOST_KEYS:
            chunks = inputs.read(self.most_records - parser.count)
            for chunk in chunks:
                parser.add(chunk)
                size, first = size + chunk.size, first or chunk.records
            if not chunks or (inputs.is_live and time.monotonic() > deadline):
                return first, False
        return first, True
