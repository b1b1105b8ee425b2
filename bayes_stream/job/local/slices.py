"""A local job's input, read and parsed one slice at a time."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bayes_stream.formats.reading.records import SAMPLE, Chunk
from bayes_stream.job import preflight
from bayes_stream.job.local import spool
from bayes_stream.job.sources import Inputs, Options, records_ahead
from bayes_stream.learner.intake.guesses import fitted
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.models.descriptions import build

_FIRST_BYTES, _MOST_BYTES = 10 << 20, 32 << 20  # few at first, so that learning starts soon
_BYTES_FOR_A_KEY = 64 << 10  # more, as each slice may have to load the key again
_LONGEST_READ = 0.1  # seconds, of a live input


@dataclass
class Slice:
    spooled: str | None = None  # its events
    records: int = 0
    size: int = 0
    positions: dict[str, Any] = field(default_factory=dict)  # just after it
    layout: Layout = field(default_factory=Layout)  # with what the records have shown
    share: float | None = None  # of the input's bytes
    full: bool = False  # whether more was ready
    ending: bool = False  # whether at most a doubtful slice follows
    last: bool = False
    doubtful: dict[str, Any] = field(default_factory=dict)  # if these files grow, it was cut short
    again: list[str] | None = None  # the places of rejected rows that it has read again
    # As in `Progress`
    passed: Counter[str] = field(default_factory=Counter)
    files: dict[str, str] = field(default_factory=dict)
    notes: Counter[tuple[str, str]] = field(default_factory=Counter)
    hints: dict[str, str] = field(default_factory=dict)
    guessed: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Slicer:
    """Plain data until it is read, so that another process can do the reading."""

    names: Sequence[str]
    options: Options
    most_records: int
    model: dict[str, Any]  # its description
    is_new: bool  # whether the folder has yet to accept a record
    trained: bool
    needs_times: bool
    again: Mapping[str, set[str]] | None  # places to read again, by source

    def slices(self) -> Generator[Slice]:
        """Empty ones while a live input has nothing new."""
        with closing(Inputs(self.names, self.options)) as inputs:
            cutter, size = _Cutter(self, inputs), _FIRST_BYTES
            if self.again is not None:
                yield from cutter.again(inputs.again(self.again))
            while True:
                full, positions = cutter.fill(size), inputs.positions
                ending = not full and not inputs.is_live
                doubtful, endings = ([], {}) if full else inputs.read_doubtful()
                if endings:
                    yield cutter.cut(positions=positions, ending=ending)
                if doubtful:
                    cutter.add(doubtful)
                    positions = inputs.positions
                piece = cutter.cut(
                    positions=positions, full=full, ending=ending, last=ending, doubtful=endings
                )
                yield piece
                if piece.size:
                    inputs.acknowledge()
                if ending:
                    return
                size = _MOST_BYTES if full else size


class _Cutter:
    def __init__(self, slicer: Slicer, inputs: Inputs) -> None:
        self._slicer, self._inputs, self._piece = slicer, inputs, Slice()
        self._model, layout = build(slicer.model, allow_imports=True), slicer.options.fields
        if slicer.is_new:
            layout = fitted(layout, records_ahead(slicer.names, slicer.options), slicer.needs_times)
        self._layout, self._unchecked = layout, slicer.is_new
        self._parser = Parser(layout, self._model, keyed=None if slicer.is_new else False)
        self._sample: list[Any] = []

    def add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            self._parser.add(chunk)
            self._piece.size += chunk.size + bool(chunk.passed)
            self._piece.passed.update(chunk.passed)
            self._sample += chunk.records[: SAMPLE - len(self._sample)]

    def _is_full(self, most_bytes: int) -> bool:
        parser, most = self._parser, self._slicer.most_records
        most_bytes += min(parser.keys * _BYTES_FOR_A_KEY, 2 * _MOST_BYTES)
        return parser.count >= most or self._piece.size >= most_bytes

    def fill(self, most_bytes: int) -> bool:
        """Returns whether it stopped for want of room."""
        deadline = time.monotonic() + _LONGEST_READ
        while not self._is_full(most_bytes):
            self.add(chunks := self._inputs.read(self._slicer.most_records - self._parser.count))
            if not chunks or (self._inputs.is_live and time.monotonic() > deadline):
                return False
        return True

    def again(self, chunks: Iterable[Chunk]) -> Generator[Slice]:
        places: list[str] = []
        for chunk in chunks:
            self.add([chunk])
            places += chunk.whole_places
            if self._is_full(_MOST_BYTES):
                yield self.cut(positions=self._inputs.positions, again=places, full=True)
                places = []
        yield self.cut(positions=self._inputs.positions, again=places)

    def cut(self, **known: Any) -> Slice:
        piece, self._piece, parser = self._piece, Slice(), self._parser
        vars(piece).update(known, records=parser.count, share=self._inputs.share)
        if self._unchecked and parser.shapes.names:
            if piece.ending or piece.records >= SAMPLE:
                lenient = self._slicer.options.follow or self._slicer.trained
                preflight.check_names(self._layout, parser.shapes.names, lenient)
            preflight.check_times(self._layout, self._sample)
            self._unchecked = False
        if piece.records:
            piece.hints = preflight.hints(self._layout, self._model, self._sample)
        piece.spooled = spool.put(self._slicer.options.out or "", parser.take())
        piece.files, piece.guessed = self._inputs.outcomes, dict(parser.shapes.guessed)
        piece.notes, parser.notes = parser.notes, Counter()
        key = self._layout.key or ("key" if parser.keyed else None)  # later runs require it too
        piece.layout = msgspec.structs.replace(self._layout, key=key)
        return piece
