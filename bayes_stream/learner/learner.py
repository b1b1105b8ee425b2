"""One key's model, with everything around it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby
from typing import Any

import msgspec
import numpy as np

from bayes_stream.compiled import quietly
from bayes_stream.formats import state
from bayes_stream.formats.reading.values import from_micros
from bayes_stream.learner.events import (
    FOREVER,
    Batch,
    Event,
    Policy,
    Rejection,
    Release,
    Retirement,
)
from bayes_stream.learner.intake.classes import Classes
from bayes_stream.learner.intake.fields import Intake, Known
from bayes_stream.learner.intake.joining import Joiner, JoinState, Steps
from bayes_stream.learner.intake.ordering import Orderer, OrderState
from bayes_stream.learner.output import (
    Output,
    Rejects,
    blank_report,
    forecast_columns,
    model_figures,
    predictions_of,
)
from bayes_stream.learner.overlap import overlapped
from bayes_stream.learner.quality.alarms import Alarms, AlarmState
from bayes_stream.learner.quality.scoring import ClassScores, NumberScores
from bayes_stream.models.base import Forecasts, Model

_OVERHEAD = 16_000  # bytes of a learner's Python objects
_NOWHERE = Output()  # so that a learner holds no output between calls
_WORTH_A_THREAD = 3000  # events
_TALLIED: tuple[str, ...] = ("records", "labels", "delayed_labels", "early_labels")
_TALLIED += ("duplicates", "corrections", "edits", "reused_ids")
_COUNTED_LAST = "records", "labels", "learned"


class Snapshot(msgspec.Struct):
    """All of a key's state."""

    model: dict[str, Any]
    counters: dict[str, int]
    rejects: dict[str, int]
    clock: int | None
    scores: dict[str, Any]
    order: OrderState
    join: JoinState
    alarms: AlarmState
    fields: Known


@dataclass
class _Turn:
    """The events up to a report, which are joined, then forecast, then scored.

    The first two stages may be some turns ahead of the last, so each notes its figures here.
    """

    figures: dict[str, Any] | None  # if a report is due
    accepted: list[tuple[Steps, Callable[[], Forecasts]]] = field(default_factory=list)
    forecasts: list[tuple[Steps, Forecasts]] = field(default_factory=list)
    refused: list[tuple[Event, str]] = field(default_factory=list)


def _events_to_next_report(events: int) -> int:
    interval = 100 if events < 2000 else 1000
    return interval - events % interval


class Learner:
    """Predicts each record of one key, scores the prediction when its label comes, and learns.

    >>> from bayes_stream import MultinomialNB
    >>> learner, out = Learner("shop", MultinomialNB(), Policy()), Output()
    >>> events = [Event("late parcel", id="1"), Event(label="post", id="1")]
    >>> _ = learner.take(Batch("", events), out)
    >>> learner.report()["learned"], learner.model.predict_one("parcel")
    (1, 'post')
    """

    def __init__(self, key: str, model: Model, policy: Policy) -> None:
        self.key, self.model = key, model
        self.counters: Counter[str] = Counter()
        self._rejects = Rejects(key)
        self.classes = Classes(model) if model.classifies else None
        self.scores = ClassScores() if model.classifies else NumberScores()
        self.intake = Intake(model)
        self._orderer = Orderer(policy, self.counters)
        self._joiner = Joiner(
            policy, self.classes, model.can_unlearn, self.counters, self._rejects.refuse
        )
        self.alarms = Alarms(policy, self.classes)
        self.clock: int | None = None  # the latest event time
        self._out = _NOWHERE
        self._unreported = False

    @property
    def due(self) -> int | None:
        return self._orderer.due

    @property
    def is_used(self) -> bool:
        return bool(self.counters["events"] or self._unreported)

    @property
    def remembered(self) -> int:
        """How many of the records that it has learnt it still has."""
        return len(self._joiner.learnt)

    @property
    def nbytes(self) -> int:
        return _OVERHEAD + self.model.nbytes + self._joiner.nbytes + self._orderer.nbytes

    def take(self, batch: Batch, out: Output, ahead: Sequence[Batch] = ()) -> bool:
        """`ahead` holds the key's batches in this block. Returns whether any event was changed."""
        self._rejects.source, self._out = batch.source, out
        before = self._tallies()
        if changed := self.intake.take(batch, self._joiner.record_with, ahead):
            out.types |= self.intake.types
        for kind, run in groupby(batch.events, type):
            events: list[Any] = list(run)
            if kind is Event:
                times = [event.time for event in events if event.time is not None]
                if times and (self.clock is None or max(times) > self.clock):
                    self.clock = max(times)
                self._advance(self._orderer.order(events, batch.source))
            else:
                for event in events:
                    self._obey(event)
            self._unreported |= kind is not Event or bool(len(self._orderer))
        out.rejected += self._rejects.collect()
        self._out = _NOWHERE
        for name, value in self._tallies().items():
            out.totals[name] += value - before[name]
        return changed

    def _tallies(self) -> dict[str, Any]:
        return (
            self.scores.tallies()
            | {name: self.counters[name] for name in _TALLIED}
            | {
                "held_events": len(self._orderer),
                "rejected": self._rejects.counts.total(),
                "alarms": self.alarms.counts.total(),
                "pending_records": len(self._joiner.records),
                "pending_labels": len(self._joiner.labels),
            }
        )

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

    def _obey(self, event: Rejection | Release | Retirement) -> None:
        if isinstance(event, Rejection):
            self._rejects.add(event)
        elif isinstance(event, Release):
            self._advance(self._orderer.release(event.until))
        else:
            try:
                self._retire(event.label)
            except ValueError as error:
                self._rejects.refuse(Event(label=event.label), "bad_value", str(error))

    def _retire(self, name: str) -> None:
        column = self.classes.find(name) if self.classes else None
        if column is None or not isinstance(self.scores, ClassScores):
            raise ValueError(f"there is no class {name!r} to retire")
        self.model.retire_class(self.model.classes_[column])
        self._joiner.forget_class(column)
        self.counters["learned"] -= self.scores.forget_class(column)

    @quietly
    def _advance(self, events: list[Event]) -> None:
        threaded = self.model.releases_gil and len(events) >= _WORTH_A_THREAD
        each: Any = overlapped if threaded else map
        refused: list[tuple[Event, str]] = []
        for turn in each(self._forecast, self._joined(events)):
            for steps, forecasts in turn.forecasts:
                self._score(steps, forecasts)
                self._write(steps, forecasts)
            refused += turn.refused
            self._unreported = True
            if turn.figures:
                turn.figures["rejects"] += Counter(bad_value=len(refused))
                self._out.reports.append(self._report(turn.figures) | {"scheduled": True})
        for event, reason in refused:
            self._rejects.refuse(event, "bad_value", reason)

    def _joined(self, events: list[Event]) -> Iterator[_Turn]:
        start = 0
        while start < len(events):
            to_report = _events_to_next_report(self.counters["events"])
            part, start = events[start : start + to_report], start + to_report
            steps = self._joiner.steps(part, self._rejects.source)
            self.counters["events"] += len(part)
            turn = _Turn(self._joining_figures() if len(part) == to_report else None)
            if steps:
                self._offer(Steps.of(steps), turn)
            yield turn

    def _forecast(self, turn: _Turn) -> _Turn:
        turn.forecasts = [(steps, forecast()) for steps, forecast in turn.accepted]
        turn.figures = turn.figures and self._with_model_figures(turn.figures)
        return turn

    def _offer(self, steps: Steps, turn: _Turn) -> None:
        weights = steps.weights.tolist()
        if self.classes:
            values = self.classes.values
            ys = [values[label] if weight else None for label, weight in zip(steps.labels, weights)]
        else:
            ys = [label if weight else None for label, weight in zip(steps.labels, weights)]
        try:
            forecast = self.model.accept_steps([event.x for event in steps.events], ys, weights)
            turn.accepted.append((steps, forecast))
        except ValueError as error:
            # Parsing cannot foresee every refusal: a user's function may fail on a late label.
            if len(ys) == 1:
                turn.refused.append((steps.events[0], str(error)))
            else:
                for step in steps.singly():
                    self._offer(step, turn)

    def _score(self, steps: Steps, forecasts: Forecasts) -> None:
        labels = np.fromiter(steps.labels, float)
        verdicts = self.scores.verdicts(forecasts, labels, steps.weights)
        for index, held in compress(enumerate(steps.held), steps.held):
            if held and steps.predicted[index]:
                forecast = forecasts.values[index]
                held.forecast = self.scores.keep(verdicts[index], forecast, steps.widths[index])
            elif held:
                self.scores.recall(held.forecast, verdicts[index])
        unseen = np.zeros(len(labels)) if forecasts.unseen is None else forecasts.unseen
        judged, misses = self.scores.add(verdicts, unseen, steps.predicted, steps.scored)
        self.alarms.watch(steps, self.counters["records"], verdicts, unseen, judged, misses)
        self.counters["labels"] += int(steps.scored.sum())

    def _write(self, steps: Steps, forecasts: Forecasts) -> None:
        records, predicted, first = steps.records, steps.predicted, self.counters["records"]
        signs = np.sign(steps.weights).astype(np.int64)
        learned = self.counters["learned"] + np.cumsum(signs) - signs
        self.counters["learned"] += int(signs.sum())
        self.counters["records"] += len(records)
        if not records:
            return
        columns = forecast_columns(self.model, self.names, forecasts, predicted, self._out.top)
        if self.classes:
            names, given = self.names, zip(records, compress(steps.labels, predicted.tolist()))
            columns["label"] = [None if e.label is None else names[label] for e, label in given]
        else:
            columns["label"] = np.array([event.label for event in records], float)
        columns["sequence"] = np.arange(first, first + len(records))
        columns["learned"] = learned[predicted]
        self._out.predictions.append(predictions_of(self.key, records, columns, self._out.kept))

    @property
    def names(self) -> list[str]:
        return self.classes.names if self.classes else []

    def report(self, brief: bool = False) -> dict[str, Any]:
        """The key's figures now, and the drift events that no report has carried yet."""
        return self._report(self._with_model_figures(self._joining_figures()), brief)

    def _joining_figures(self) -> dict[str, Any]:
        return dict(self.counters) | {
            "event_time": from_micros(self._joiner.clock),
            "pending_records": len(self._joiner.records),
            "pending_labels": len(self._joiner.labels),
            "held_events": len(self._orderer),
            "state_bytes": _OVERHEAD + self._joiner.nbytes + self._orderer.nbytes,
            "rejects": self._rejects.counts.copy(),
        }

    def _with_model_figures(self, figures: dict[str, Any]) -> dict[str, Any]:
        size = figures["state_bytes"] + self.model.nbytes
        return figures | model_figures(self.model) | {"state_bytes": size}

    def _report(self, figures: dict[str, Any], brief: bool = False) -> dict[str, Any]:
        self._unreported = False
        report = (
            blank_report(self.key) | figures | {"rejects": dict(sorted(figures["rejects"].items()))}
        )
        report |= {name: self.counters[name] for name in _COUNTED_LAST}
        return report | self.scores.report([] if brief else self.names) | self.alarms.report()

    def to_bytes(self) -> bytes:
        snapshot = Snapshot(
            model=self.model.export(),
            counters=dict(sorted((+self.counters).items())),
            rejects=dict(sorted(self._rejects.counts.items())),
            clock=self.clock,
            scores=self.scores.export(),
            order=self._orderer.export(),
            join=self._joiner.export(),
            alarms=self.alarms.export(),
            fields=self.intake.known,
        )
        return state.dump(snapshot)

    @classmethod
    def from_bytes(cls, key: str, prototype: Model, policy: Policy, data: bytes) -> "Learner":
        stored, model = msgspec.convert(state.load(data), Snapshot), prototype.fresh()
        model.restore(stored.model)
        learner = cls(key, model, policy)
        learner.counters.update(stored.counters)
        learner._rejects.counts.update(stored.rejects)
        learner.clock, learner.intake = stored.clock, Intake(model, stored.fields)
        learner.scores.restore(stored.scores)
        learner._orderer.restore(stored.order)
        learner._joiner.restore(stored.join)
        learner.alarms.restore(stored.alarms)
        return learner
