"""Finding content that was read before, in files that have been moved, rotated or copied."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache

from bayes_stream.formats.reading.records import SAMPLE, InputError, Position, blaming
from bayes_stream.job.sources import ledger
from bayes_stream.job.sources.ledger import Known, Ledger
from bayes_stream.job.sources.listing import Listing
from bayes_stream.job.sources.opened import Opened

_log = logging.getLogger(__name__)


class Recogniser:
    """It opens files by itself, and writes what it finds in the ledger."""

    def __init__(self, listing: Listing, read: Ledger, follow: bool) -> None:
        self._listing, self._ledger, self._follow = listing, read, follow

    def after(self, path: str, position: Position) -> bool | None:
        """Whether a file has more after a position, or None if it does not start that way."""
        with suppress(InputError), blaming(path), closing(Opened(self._listing, path)) as opened:
            if opened.reader.resume(position):
                return bool(opened.reader.read(1, True) or opened.reader.has_rest)
        return None

    def catch_up(self, path: str, rotated_from: str | None = None) -> None:
        """Skip as much of a file as was read under other names."""
        own = self._ledger.known[path]
        if path in self._listing.documents or not self._ledger.has_others(path):
            return
        with closing(Opened(self._listing, path)) as probe:
            opening = probe.reader.read(SAMPLE, True) or probe.reader.read_rest()
            if opening and not opening.records:
                opening = probe.reader.read(SAMPLE, True)
        if not opening or not opening.records:
            return
        marks = ledger.marks_of(opening, self._listing.partitions.get(path))
        self._ledger.note_first(path, marks)
        for old_path, old in self._ledger.relatives(path, marks, probe.reader.position):
            is_gone = self._ledger.is_gone(old_path, old)
            varied = ledger.is_varied(opening, old.position)
            sure = is_gone and rotated_from and ledger.is_kin(old_path, rotated_from)
            likely = varied or (is_gone and ledger.was_moved(old_path, old, path))
            if _progress(old) <= _progress(own) or not (sure or likely):
                continue
            if (more := self.after(path, old.position)) is not None:
                if more and not (sure or ledger.is_substantial(old.position)):
                    continue
                own.position = old.position
                if is_gone:
                    self._ledger.succeed(path, old_path, old)
            elif is_gone or not varied or not (part := self._part_of(path, old_path, old)):
                continue
            else:
                own.position = part
            if not is_gone:
                self._listing.passed[path] = f"a copy of {old_path}"
            return

    def _part_of(self, path: str, longer_path: str, longer: Known) -> Position | None:
        """The end of a file, if it is an earlier copy of a longer one."""
        with closing(Opened(self._listing, path)) as opened:
            while opened.reader.read(SAMPLE, True):
                if opened.reader.position.done > longer.position.done:
                    return None
            end = opened.reader.position
        is_part = ledger.is_substantial(end) and self.after(longer_path, end) is not None
        return end if is_part else None

    def recognised(self, path: str, rotated_from: str | None = None) -> bool:
        """Whether a file that is not known holds content that is."""
        if path not in self._ledger.known:
            self._ledger.add(path)
            with suppress(InputError), blaming(path):
                self.catch_up(path, rotated_from)
            if not self._ledger.known[path].position.done:
                self._ledger.forget(path)
        return path in self._ledger.known

    def trace(self, replaced: Mapping[str, Known], inputs: Sequence[str]) -> None:
        """Find the old content of inputs that now have other."""
        beside = cache(lambda folder: [entry.path for entry in os.scandir(folder)])
        for path, old in replaced.items():
            rotations = ledger.rotations_of(path, beside(os.path.dirname(path)))
            self._find_rotations(path, old, rotations, replaced)
        for path in inputs if any(old.position.done for old in replaced.values()) else ():
            self.recognised(path)
        for path, old in replaced.items():
            self._check_replaced(path, old)

    def _find_rotations(
        self, path: str, old: Known, others: Sequence[str], replaced: Collection[str]
    ) -> None:
        """Where its old content went, and what it has held since."""
        since = old.modified
        for order, other in enumerate(others):
            if other in self._ledger.known or (
                other in replaced and not ledger.is_named_as_rotation(other, path)
            ):
                continue
            modified, unfound = os.stat(other).st_mtime_ns, bool(old.position.done)
            if self.recognised(other, path):
                since = since or modified * (unfound and not old.position.done)
            elif since and modified >= since and ledger.is_named_as_rotation(other, path):
                self._ledger.add(other)
            else:
                continue
            self._ledger.known[other].rotated = True
            self._ledger.known[other].modified = modified + order

    def _check_replaced(self, path: str, old: Known) -> None:
        if not old.position.done or path in self._ledger.known:
            return
        copies = (p for p, known in self._ledger.known.items() if known.first == old.first)
        if any(self.after(copy, old.position) is not None for copy in copies):
            return
        if not self._follow:
            raise InputError(
                f"{path} has changed within the part that this job has already learnt. Learn it"
                " afresh in a new --out folder; or, if its records are new or have ids, give it a"
                " new name. With --follow, a replaced file is read from its start."
            )
        _log.warning("%s was truncated or replaced, so it is read from its start", path)


def _progress(known: Known) -> tuple[int, int]:
    return known.position.done, known.position.place
