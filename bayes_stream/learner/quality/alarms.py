"""One key's drift watches, and what their findings look like in a report."""

from collections import Counter
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats.reading.values import from_micros
from bayes_stream.learner.intake.classes import Classes
from bayes_stream.learner.intake.joining import Steps
from bayes_stream.learner.quality.drift import (
    RECENT_RECORDS,
    Change,
    ErrorWatch,
    ShiftWatch,
    moved_words,
    opening,
)
from bayes_stream.learner.quality.scoring import CONFIDENCE, PREDICTED


class Alarms:
    def __init__(self, delta: float, classes: Classes | None) -> None:
        self._errors, self._shifts, self._classes = ErrorWatch(delta), ShiftWatch(), classes
        self.counts: Counter[str] = Counter()  # by signal
        self.recent: list[Any] = []  # the last records predicted, with their labels if numeric
        self._improvements = 0
        self._unreported: list[dict[str, Any]] = []

    def watch(
        self,
        steps: Steps,
        sequence: int,
        verdicts: Array,
        unseen: Array,
        judged: Array,
        misses: Array,
    ) -> None:
        """`sequence` is that of the first prediction. `judged` and `misses` are from the scores."""
        changes = [(judged[change.at], change) for change in self._errors.watch(misses.tolist())]
        earlier = len(self.recent)
        if self._classes:
            (answered,) = (steps.predicted & (verdicts[:, PREDICTED] >= 0)).nonzero()
            rows = np.column_stack([verdicts[:, PREDICTED], verdicts[:, CONFIDENCE], unseen])
            changes += [(answered[shift.at], shift) for shift in self._shifts.watch(rows[answered])]
            self.recent += [event.x for event in steps.records]
        else:
            learnt = compress(zip(steps.events, steps.labels), steps.weights > 0)
            self.recent += [[event.x, label] for event, label in learnt]
        for index, change in sorted(changes, key=itemgetter(0)):
            count = int(steps.predicted[: index + 1].sum())
            records = self.recent[: earlier + count][-RECENT_RECORDS:]
            words = moved_words(records) if self._classes and change.alarm else {}
            self._note(change, sequence + count - 1, steps.events[index].time, words)
        kept = max(len(self.recent) - RECENT_RECORDS, 0)
        new = max(earlier, kept)
        self.recent = [*self.recent[kept:new], *map(opening, self.recent[new:])]

    def _note(
        self, change: Change, sequence: int, when: int | None, words: dict[str, float]
    ) -> None:
        if change.alarm:
            self.counts[change.signal] += 1
        else:
            self._improvements += 1
        moves = change.classes.items()
        self._unreported.append(
            {
                "signal": change.signal,
                "alarm": change.alarm,
                "sequence": sequence,
                "time": from_micros(when),
                "before": change.before,
                "after": change.after,
                "classes": {self._classes.names[c]: move for c, move in moves if self._classes},
                "words": words,
            }
        )

    def report(self) -> dict[str, Any]:
        """The counts, and the changes that no report has carried yet."""
        drift, self._unreported = self._unreported, []
        return {"alarms": dict(self.counts), "improvements": self._improvements, "drift": drift}

    def export(self) -> list[Any]:
        watches = self._errors.export(), self._shifts.export()
        return [*watches, dict(sorted(self.counts.items())), self._improvements, self.recent]

    def restore(self, state: list[Any]) -> None:
        errors, shifts, counts, self._improvements, self.recent = state
        self._errors.restore(errors)
        self._shifts.restore(shifts)
        self.counts.update(counts)
