"""One key's drift watches, and what their findings look like in a report."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats.reading.values import from_micros
from bayes_stream.learner.intake.classes import Classes, TagSets
from bayes_stream.learner.intake.joining import Step
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.quality.drift import MISS, Change, ErrorWatch, ShiftState, ShiftWatch
from bayes_stream.learner.quality.fields import WINDOW, FieldWatch
from bayes_stream.learner.quality.review import Review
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
    review: Review | None = None
    sure_misses: bytes = b""
    fields: FieldWatch | None = None


class Alarms:
    def __init__(self, policy: Policy, classes: Classes | TagSets | None) -> None:
        # Under review, sure predictions are seldom labelled, so their errors are watched apart.
        self.review = None if policy.min_confidence is None else Review(policy.min_confidence)
        # Unsure ones are often wrong, and there the test errs most.
        delta = policy.drift_delta / (10 if self.review else 1)
        self.errors, self.sure_errors = ErrorWatch(delta), ErrorWatch(delta)
        self.shifts = ShiftWatch()
        self.fields: FieldWatch | None = None  # once its records have any
        self._policy, self._classes, self.words = policy, classes, RecentWords()
        # The field, x and y of the last records that were one number, to draw beside the curve
        self.points: list[Point] = []
        self.counts: dict[str, int] = {}  # by signal
        self.improvements = 0
        self._unreported: list[dict[str, Any]] = []

    def note(
        self, changes: list[tuple[int, int | None, Change]], records: list[Any], sequence: int
    ) -> None:
        """Each change comes with how many of the records came before it, and its time.

        `sequence` is that of the first record.
        """
        added = 0
        for count, when, change in changes:
            self.words.add(records[added : (added := count)])
            words = self.words.moved() if change.alarm else {}
            self._note(change, sequence + count - 1, when, words)
        self.words.add(records[added:])

    def watch_fields(self, records: list[Any]) -> list[Change]:
        self.fields = self.fields or FieldWatch()
        return self.fields.watch(records)

    def of_fields(self) -> dict[str, Any]:
        """For a report."""
        fields = self.fields.fields.items() if self.fields and self.fields.records >= WINDOW else ()
        alarms = {name: own.alarms for name, own in fields}
        return {"missing": {name: own.missing for name, own in fields}, "field_alarms": alarms}

    def note_points(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.weight > 0 and type(x := step.event.x) is dict and len(x) == 1:
                self.points += [(name, v, step.label) for name, v in x.items() if type(v) is float]
        del self.points[: max(len(self.points) - min(self._policy.most_kept, _MOST_POINTS), 0)]

    def forget_records(self) -> None:
        """It cannot tell which of its words and points came from which record."""
        self.words, self.points = RecentWords(), []

    @property
    def nbytes(self) -> int:
        return (
            self.words.nbytes
            + len(self.errors.misses)
            + 130 * len(self.points)
            + 1000 * len(self.fields.fields if self.fields else ())
        )

    def _note(
        self, change: Change, sequence: int, when: int | None, words: dict[str, float]
    ) -> None:
        if change.alarm:
            self.counts[change.signal] = self.counts.get(change.signal, 0) + 1
        elif change.signal == "errors":
            self.improvements += 1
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
                "onset": None if change.ago is None else max(sequence - change.ago, 0),
                "probability": change.probability,
                "field": change.field,
            }
        )

    def news(self) -> list[dict[str, Any]]:
        """The changes that no report has carried yet."""
        drift, self._unreported = self._unreported, []
        return drift

    def export(self) -> AlarmState:
        return AlarmState(
            misses=np.frombuffer(self.errors.misses, MISS),
            shifts=self.shifts.export(),
            counts=dict(sorted(self.counts.items())),
            improvements=self.improvements,
            words=self.words.counted(),
            points=list(self.points),
            review=self.review,
            sure_misses=self.sure_errors.misses,
            fields=self.fields,
        )

    def restore(self, state: AlarmState) -> None:
        if (state.review and state.review.threshold) == self._policy.min_confidence:
            self.errors.misses = state.misses.astype(MISS).tobytes()
            self.sure_errors.misses = state.sure_misses
        if self.review and state.review:
            self.review.sums = state.review.sums
        self.shifts.restore(state.shifts)
        self.fields = state.fields
        self.counts.update(state.counts)
        self.improvements, self.words = state.improvements, RecentWords(state.words)
        self.points += state.points
        self.note_points(())
