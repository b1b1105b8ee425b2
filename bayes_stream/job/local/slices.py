"""A local job's input, read and parsed one slice at a time."""

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from bayes_stream.job.inputs.combined import Inputs
from bayes_stream.job.layouts import infer_layout
from bayes_stream.job.settings import Job
from bayes_stream.learner.intake.layout import Layout, with_types
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.models.descriptions import build

_FIRST_BYTES, _MOST_BYTES = 10 << 20, 32 << 20  # few at first, so that learning starts soon
_MOST_KEYS = 15_000  # each has a report in memory until the slice ends
_LONGEST_READ = 0.1  # seconds, of a live input


class Slice(NamedTuple):
    batches: dict[str, bytes]
    records: int
    accepted: int
    positions: dict[str, Any]  # just after it
    layout: Layout | None  # once it is known
    share: float | None  # of the input's bytes
    full: bool  # whether more was ready
    last: bool


@dataclass(frozen=True)
class Slicer:
    """Plain data until it is read, so that another process can do the reading."""

    names: Sequence[str]
    follow: bool
    out: str
    positions: Mapping[str, Any]
    job: Job
    model: dict[str, Any]  # its description
    layout: Layout | None
    trained: bool

    def slices(self) -> Generator[Slice, None, None]:
        """Empty ones while a live input has nothing new."""
        job, layout, size = self.job, self.layout, _FIRST_BYTES
        model = build(self.model, allow_imports=True)
        parser = Parser(layout or job.fields, with_types(model, layout))
        inputs = Inputs(self.names, job.input, job.fields, self.follow, self.out, self.positions)
        with closing(inputs):
            while True:
                if not layout:
                    samples, lenient = inputs.samples(), self.follow or self.trained
                    layout = infer_layout(job.fields, model, samples, lenient)
                    parser = Parser(layout or job.fields, with_types(model, layout))
                full = self._fill(parser, inputs, size)
                last = not full and not inputs.is_live
                yield Slice(
                    records=parser.count,
                    accepted=parser.count - parser.rejected,
                    batches=parser.take(),
                    positions=inputs.positions,
                    layout=layout,
                    share=inputs.share,
                    full=full,
                    last=last,
                )
                if last:
                    return
                size = _MOST_BYTES if full else size

    def _fill(self, parser: Parser, inputs: Inputs, most_bytes: int) -> bool:
        """Returns whether it stopped for want of room."""
        size, deadline = 0, time.monotonic() + _LONGEST_READ
        while parser.count < self.job.slice and size < most_bytes and parser.keys < _MOST_KEYS:
            chunks = inputs.read(self.job.slice - parser.count)
            for chunk in chunks:
                parser.add_chunk(chunk)
                size += chunk.size
            if not chunks or (inputs.is_live and time.monotonic() > deadline):
                return False
        return True
