"""Few, large files on an object store, which cannot extend one and charges for each call."""

import time
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam import coders
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

from bayes_stream.formats import avro, latest, storage

LARGE_FILE = 16 << 20
WINDOW_END = GlobalWindow().max_timestamp().micros // 1000 * 1000  # timers keep milliseconds


def piece(header: bytes, blocks: bytes) -> tuple[int, bytes]:
    return 0, msgspec.msgpack.encode((time.time_ns(), header, blocks))


class Gather(beam.PTransform):
    """Pieces to files. Those of an unbounded input wait about `seconds` at most."""

    def __init__(self, folder: str, seconds: float, of_reports: bool) -> None:
        super().__init__()
        self._files, self._seconds = _Files(folder, of_reports), seconds

    def expand(self, pieces: Any) -> Any:
        if pieces.is_bounded:  # FnApiRunner may never fire the timers
            return pieces | beam.GroupByKey() | beam.Values() | beam.Map(self._files.write)
        return pieces | beam.ParDo(_Wait(self._files, self._seconds))


class _Files:
    def __init__(self, folder: str, of_reports: bool) -> None:
        self._folder, self._of_reports, self._next_summary = folder, of_reports, 0.0

    def write(self, pieces: Iterable[bytes]) -> None:
        size = 0

        def file_number(piece: bytes) -> int:
            nonlocal size
            return (size := size + len(piece)) // (4 * LARGE_FILE)

        for _, some in groupby(pieces, file_number):
            in_order = sorted(map(msgspec.msgpack.decode, some), key=itemgetter(1, 0))
            for header, alike in groupby(in_order, itemgetter(1)):
                path = storage.join(self._folder, avro.new_name())
                storage.write(path, header, *map(itemgetter(2), alike))
        if size and self._of_reports and (began := time.monotonic()) >= self._next_summary:
            latest.summarise(self._folder)
            self._next_summary = began + 20 * (time.monotonic() - began)


class _Wait(beam.DoFn):
    """Pieces wait in the runner's state, where they are as safe as the models."""

    PIECES = userstate.BagStateSpec("pieces", coders.BytesCoder())
    SIZE = userstate.ReadModifyWriteStateSpec("size", coders.VarIntCoder())
    OLD = userstate.TimerSpec("old", TimeDomain.REAL_TIME)
    END = userstate.TimerSpec("end", TimeDomain.WATERMARK)

    def __init__(self, files: _Files, seconds: float) -> None:
        self._files, self._seconds = files, seconds

    def process(
        self,
        element: tuple[int, bytes],
        pieces: Any = beam.DoFn.StateParam(PIECES),  # noqa: B008
        size: Any = beam.DoFn.StateParam(SIZE),  # noqa: B008
        old: Any = beam.DoFn.TimerParam(OLD),  # noqa: B008
        end: Any = beam.DoFn.TimerParam(END),  # noqa: B008
    ) -> None:
        if not (before := size.read() or 0):
            old.set(Timestamp.now() + self._seconds)
            end.set(Timestamp(micros=WINDOW_END))
        pieces.add(element[1])
        size.write(before + len(element[1]))
        if before + len(element[1]) >= LARGE_FILE:
            self.on_old(pieces, size)

    @userstate.on_timer(OLD)
    def on_old(
        self,
        pieces: Any = beam.DoFn.StateParam(PIECES),  # noqa: B008
        size: Any = beam.DoFn.StateParam(SIZE),  # noqa: B008
    ) -> None:
        self._files.write(pieces.read())
        pieces.clear()
        size.clear()

    @userstate.on_timer(END)
    def on_end(
        self,
        pieces: Any = beam.DoFn.StateParam(PIECES),  # noqa: B008
        size: Any = beam.DoFn.StateParam(SIZE),  # noqa: B008
    ) -> None:
        self.on_old(pieces, size)
