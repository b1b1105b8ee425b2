"""One key's drift watches, and what their findings look like in a report."""

from collections import Counter, deque
from itertools import compress
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats.reading.values import from_micros
from bayes_stream.learner.events import Policy
from bayes_stream.learner.intake.classes import Classes
from bayes_stream.learner.intake.joining import Steps
from bayes_stream.learner.quality.drift import Change, ErrorWatch, ShiftState, ShiftWatch
from bayes_stream.learner.quality.scoring import CONFIDENCE, PREDICTED
from bayes_stream.learner.quality.words import RecentWords, Window

Point = tuple[str, float, float]
_MOST_POINTS = 600


class AlarmState(msgspec.Struct):
    misses: Array
    shifts: ShiftState
    counts: dict[str, int]
    improvements: int
    words: list[Window] = []
    points: list[Point] = []


class Alarms:
    def __init__(self, policy: Policy, classes: Classes | None) -> None:
        self._errors, self._shifts = ErrorWatch(policy.drift_delta), ShiftWatch()
        self._classes, self._words = classes, RecentWords()
        # The field, x and y of the last records that were one number, to draw beside the curve
        self.points: deque[Point] = deque(maxlen=min(policy.most_kept, _MOST_POINTS))
        self.counts: Counter[str] = Counter()  # by signal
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
        changes = [(judged[change.at], change) for change in self._errors.watch(misses)]
        if self._classes:
            (answered,) = (steps.predicted & (verdicts[:, PREDICTED] >= 0)).nonzero()
            rows = np.column_stack([verdicts[:, PREDICTED], verdicts[:, CONFIDENCE], unseen])
            changes += [(answered[shift.at], shift) for shift in self._shifts.watch(rows[answered])]
        else:
            self._note_points(steps)
        records, added = [event.x for event in steps.records] if self._classes else [], 0
        for index, change in sorted(changes, key=itemgetter(0)):
            count = int(steps.predicted[: index + 1].sum())
            self._words.add(records[added : (added := count)])
            words = self._words.moved() if change.alarm else {}
            self._note(change, sequence + count - 1, steps.events[index].time, words)
        self._words.add(records[added:])

    def _note_points(self, steps: Steps) -> None:
        for event, label in compress(zip(steps.events, steps.labels), steps.weights > 0):
            if type(event.x) is dict and len(event.x) == 1:
                self.points += [(name, x, label) for name, x in event.x.items() if type(x) is float]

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

    def export(self) -> AlarmState:
        return AlarmState(
            misses=self._errors.misses,
            shifts=self._shifts.export(),
            counts=dict(sorted(self.counts.items())),
            improvements=self._improvements,
            words=self._words.counted(),
            points=list(self.points),
        )

    def restore(self, state: AlarmState) -> None:
        self._errors.misses = state.misses
        self._shifts.restore(state.shifts)
        self.counts.update(state.counts)
        self._improvements, self._words = state.improvements, RecentWords(state.words)
        self.points += state.points
