"""One key's model, with everything around it."""

from collections import Counter
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats import state
from bayes_stream.formats.columns import Column, Predictions
from bayes_stream.formats.values import from_micros
from bayes_stream.learner.classes import Classes
from bayes_stream.learner.drift import (
    RECENT_RECORDS,
    Change,
    ErrorWatch,
    ShiftWatch,
    moved_words,
    opening,
)
from bayes_stream.learner.events import (
    FOREVER,
    RECORD,
    REJECT,
    RELEASE,
    RETIRE,
    Batch,
    Event,
    Policy,
)
from bayes_stream.learner.joining import Joiner, Step
from bayes_stream.learner.ordering import Orderer
from bayes_stream.learner.output import (
    Output,
    Rejects,
    blank_report,
    forecast_columns,
    record_columns,
)
from bayes_stream.learner.scoring import CONFIDENCE, PREDICTED, ClassScores, NumberScores
from bayes_stream.models.classifier import NaiveBayes
from bayes_stream.models.stored import Forecasts, Model

_OVERHEAD = 16_000  # bytes of a learner's Python objects
_NOWHERE = Output()  # so that a learner holds no output between calls


def _events_to_next_report(events: int) -> int:
    interval = 100 if events < 2000 else 1000
    return interval - events % interval


class Learner:
    """Predicts each record of one key, scores the prediction when its label comes, and learns.

    >>> from bayes_stream import MultinomialNB
    >>> learner, out = Learner("shop", MultinomialNB(), Policy()), Output()
    >>> learner.take(Batch("", [Event("late parcel", id="1"), Event(label="post", id="1")]), out)
    >>> learner.report()["learned"], learner.model.predict_one("parcel")
    (1, 'post')
    """

    def __init__(self, key: str, model: Model, policy: Policy) -> None:
        self.key, self.model = key, model
        self.counters: Counter[str] = Counter()
        self._rejects = Rejects(key)
        self._alarms: Counter[str] = Counter()
        self.classes = Classes(model) if model.classifies else None
        self.scores = ClassScores() if model.classifies else NumberScores()
        self._orderer = Orderer(policy, self.counters)
        self._joiner = Joiner(
            policy, self.classes, model.can_unlearn, self.counters, self._rejects.add
        )
        self._errors, self._shifts = ErrorWatch(policy.drift_delta), ShiftWatch()
        self.recent: list[Any] = []  # the last records predicted, with their labels if numeric
        self.clock: int | None = None  # the latest event time
        self._drift: list[dict[str, Any]] = []
        self._out = _NOWHERE
        self._unreported = False

    @property
    def due(self) -> int | None:
        return self._orderer.due

    @property
    def is_used(self) -> bool:
        return bool(self.counters["events"] or self._unreported)

    @property
    def nbytes(self) -> int:
        return _OVERHEAD + self.model.nbytes + self._joiner.nbytes + self._orderer.nbytes

    def take(self, batch: Batch, out: Output) -> None:
        self._rejects.source, self._out = batch.source, out
        before = self._tallies()
        for action, run in groupby(batch.events, attrgetter("action")):
            events = list(run)
            if action == RECORD:
                times = [event.time for event in events if event.time is not None]
                if times and (self.clock is None or max(times) > self.clock):
                    self.clock = max(times)
                self._advance(self._orderer.order(events, batch.source))
            for event in events if action != RECORD else ():
                self._obey(event)
            self._unreported |= action != RECORD or bool(len(self._orderer))
        out.rejected += self._rejects.collect()
        self._out = _NOWHERE
        for name, value in self._tallies().items():
            out.totals[name] += value - before[name]

    def _tallies(self) -> dict[str, Any]:
        return self.scores.tallies() | {
            "records": self.counters["records"],
            "labels": self.counters["labels"],
            "duplicates": self.counters["duplicates"],
            "corrections": self.counters["corrections"],
            "rejected": self._rejects.counts.total(),
            "alarms": self._alarms.total(),
            "pending_records": len(self._joiner.records),
            "pending_labels": len(self._joiner.labels),
        }

    def flush(self, out: Output) -> None:
        """Report whatever has happened since the last report."""
        if self._unreported:
            out.reports.append(self.report(out.brief))

    def close(self, out: Output, why: str) -> None:
        """See to what still waits, before the key is forgotten."""
        self._rejects.source, self._out = "", out
        self._advance(self._orderer.release(FOREVER))
        for held in self._joiner.labels.values():
            self._joiner.give_up(held, why)
            self._unreported = True
        out.rejected += self._rejects.collect()
        self.flush(out)

    def _obey(self, event: Event) -> None:
        if event.action == REJECT:
            self._rejects.add(event, str(event.label), event.x[1], event.x[0])
        elif event.action == RELEASE:
            self._advance(self._orderer.release(event.time or 0))
        elif event.action == RETIRE:
            column = self.classes.find(str(event.label)) if self.classes else None
            if column is None or not isinstance(self.model, NaiveBayes):
                self._rejects.add(
                    event, "bad_value", f"there is no class {event.label!r} to retire"
                )
                return
            assert isinstance(self.scores, ClassScores)
            self.model.retire_class(self.model.classes_[column])
            self._joiner.forget_class(column)
            self.counters["learned"] -= self.scores.forget_class(column)

    def _advance(self, events: list[Event]) -> None:
        start = 0
        while start < len(events):
            to_report = _events_to_next_report(self.counters["events"])
            part = events[start : start + to_report]
            if steps := self._joiner.steps(part, self._rejects.source):
                self._run(steps)
            self.counters["events"] += len(part)
            self._unreported = True
            if len(part) == to_report:
                self._out.reports.append(self.report() | {"scheduled": True})
            start += to_report

    def _forecast(self, steps: list[Step]) -> Forecasts:
        weights = [step.weight for step in steps]
        if self.classes:
            values = self.classes.values
            ys = [values[step.label] if step.weight else None for step in steps]  # type: ignore
        else:
            ys = [step.label if step.weight else None for step in steps]
        return self.model.step_many([step.event.x for step in steps], ys, weights)

    def _run(self, steps: list[Step]) -> None:
        try:
            forecasts = self._forecast(steps)
        except ValueError as error:
            # Parsing cannot foresee every refusal: a user's function may fail on a late label.
            if len(steps) == 1:
                self._rejects.add(steps[0].event, "bad_value", str(error))
            for step in steps if len(steps) > 1 else ():
                self._run([step])
            return
        labels = np.array([step.label for step in steps], float)
        weights = np.array([step.weight for step in steps])
        predicted = np.array([step.predicted for step in steps])
        scored = np.array([step.scored for step in steps])
        verdicts = self.scores.verdicts(forecasts.values, labels, weights)
        for index, step in enumerate(steps):
            if step.held and step.predicted:
                step.held.forecast = self.scores.keep(
                    verdicts[index], forecasts.values[index], step.width
                )
            elif step.held:
                self.scores.recall(step.held.forecast, verdicts[index])
        unseen = np.zeros(len(steps)) if forecasts.unseen is None else forecasts.unseen.copy()
        judged, misses = self.scores.add(verdicts, unseen, predicted, scored)
        changes = [(judged[change.at], change) for change in self._errors.watch(misses.tolist())]
        if self.classes:
            (answered,) = (predicted & (verdicts[:, PREDICTED] >= 0)).nonzero()
            rows = np.column_stack([verdicts[:, PREDICTED], verdicts[:, CONFIDENCE], unseen])
            changes += [
                (answered[change.at], change) for change in self._shifts.watch(rows[answered])
            ]
        self._write(steps, forecasts, predicted, weights, changes)
        self.counters["labels"] += int(scored.sum())

    def _write(
        self,
        steps: list[Step],
        forecasts: Forecasts,
        predicted: Array,
        weights: Array,
        changes: list[tuple[int, Change]],
    ) -> None:
        events = [step.event for step in steps if step.predicted]
        earlier, first = len(self.recent), self.counters["records"]
        if self.classes:
            self.recent += [event.x for event in events]
        else:
            self.recent += [[step.event.x, step.label] for step in steps if step.weight > 0]
        for index, change in sorted(changes, key=lambda found: found[0]):
            count = int(predicted[: index + 1].sum())
            records = self.recent[: earlier + count][-RECENT_RECORDS:] if self.classes else []
            self._note(change, first + count - 1, steps[index].event.time, records)
        kept = max(len(self.recent) - RECENT_RECORDS, 0)
        new = max(earlier, kept)
        self.recent = [*self.recent[kept:new], *map(opening, self.recent[new:])]
        signs = np.sign(weights).astype(np.int64)
        learned = self.counters["learned"] + np.cumsum(signs) - signs
        self.counters["learned"] += int(signs.sum())
        self.counters["records"] += len(events)
        if events:
            columns = self._columns(steps, events, forecasts, predicted)
            columns["sequence"] = np.arange(first, first + len(events))
            columns["learned"] = learned[predicted]
            self._out.predictions.append(Predictions(columns))

    def _columns(
        self, steps: list[Step], events: list[Event], forecasts: Forecasts, predicted: Array
    ) -> dict[str, Column]:
        columns = record_columns(self.key, events)
        columns |= forecast_columns(self.model, self.names, forecasts, predicted, self._out.top)
        if self.classes:
            names = self.classes.names
            columns["label"] = [
                None if step.event.label is None else names[step.label]  # type: ignore
                for step in steps
                if step.predicted
            ]
        else:
            columns["label"] = np.array([event.label for event in events], float)
        return columns

    @property
    def names(self) -> list[str]:
        return self.classes.names if self.classes else []

    def _note(self, change: Change, sequence: int, when: int | None, records: list[Any]) -> None:
        if change.alarm:
            self._alarms[change.signal] += 1
        else:
            self.counters["improvements"] += 1
        classes = {self.names[c]: move for c, move in change.classes.items() if self.classes}
        self._drift.append(
            {"signal": change.signal, "alarm": change.alarm, "sequence": sequence}
            | {"time": from_micros(when), "before": change.before, "after": change.after}
            | {"classes": classes, "words": moved_words(records) if change.alarm else {}}
        )

    def report(self, brief: bool = False) -> dict[str, Any]:
        """The key's figures now, and the drift events that no report has carried yet."""
        report = (
            blank_report(self.key) | self.counters | self.scores.report([] if brief else self.names)
        )
        report |= {
            "event_time": from_micros(self._joiner.clock),
            "pending_records": len(self._joiner.records),
            "pending_labels": len(self._joiner.labels),
            "held_events": len(self._orderer),
            "evicted_words": getattr(self.model, "evicted_words", 0),
            "state_bytes": self.nbytes,
            "rejects": dict(self._rejects.counts),
            "alarms": dict(self._alarms),
            "drift": self._drift,
        }
        if names := getattr(self.model, "hypothesis_names", None):
            posterior = dict(zip(names, self.model.posterior.values()))  # type: ignore
            report |= {"posterior": posterior, "leading": max(posterior, key=posterior.__getitem__)}
            if decision := getattr(self.model, "decision", None):
                report |= {"decided": str(decision[0]), "decided_after": decision[1]}
        self._drift, self._unreported = [], False
        return report

    def to_bytes(self) -> bytes:
        counts = self.counters, self._rejects.counts, self._alarms
        return state.dump(
            {
                "model": self.model.export(),
                "counts": [dict(sorted((+counter).items())) for counter in counts],
                "clock": self.clock,
                "recent": self.recent,
                "parts": [part.export() for part in self._parts],
            }
        )

    @property
    def _parts(self) -> tuple[Any, ...]:
        return self.scores, self._orderer, self._joiner, self._errors, self._shifts

    @classmethod
    def from_bytes(cls, key: str, prototype: Model, policy: Policy, data: bytes) -> "Learner":
        stored, model = state.load(data), prototype.fresh()
        model.restore(stored["model"])
        learner = cls(key, model, policy)
        for counter, counts in zip(
            (learner.counters, learner._rejects.counts, learner._alarms), stored["counts"]
        ):
            counter.update(counts)
        learner.clock, learner.recent = stored["clock"], stored["recent"]
        for part, exported in zip(learner._parts, stored["parts"], strict=True):
            part.restore(exported)
        return learner
