"""One key's model, with everything around it."""

from collections.abc import Generator, Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from bayes_stream.formats import schemas, state
from bayes_stream.formats.columns import NO_TIME
from bayes_stream.learner.events import (
    Ageing,
    AnyEvent,
    Batch,
    Erasure,
    Event,
    RefusalError,
    Rejection,
    Release,
    Renaming,
    Retirement,
    Untyped,
    full_place,
    rejection_of,
)
from bayes_stream.learner.intake.classes import Classes, TagSets
from bayes_stream.learner.intake.fields import Intake, Known
from bayes_stream.learner.intake.joining import Joiner, JoinState, Step
from bayes_stream.learner.intake.memory import Held
from bayes_stream.learner.intake.ordering import Orderer, OrderState
from bayes_stream.learner.intake.recall import Recall
from bayes_stream.learner.output import Rejects
from bayes_stream.learner.policy import FOREVER, Policy, micros
from bayes_stream.learner.quality.alarms import Alarms, AlarmState
from bayes_stream.learner.quality.drift import ShiftWatch
from bayes_stream.learner.quality.numbers import NumberScores
from bayes_stream.learner.quality.scoring import ClassScores
from bayes_stream.learner.quality.tags import TagScores
from bayes_stream.models.base import Model

_OVERHEAD = 8000  # bytes of a learner's Python objects
_NO_COUNTS = dict.fromkeys(schemas.COUNTERS, 0)
# What `Learner.standing` lists
STANDING: tuple[str, ...] = (*schemas.COUNTERS, "pending_records", "pending_labels", "held_events")
STANDING += ("label_lag", "label_delay_ms", "since_label")
STANDING += ("state_bytes", "event_time", "rejected", "alarms")


class Snapshot(msgspec.Struct):
    """All of a key's state."""

    model: dict[str, Any] | None
    counters: dict[str, int]
    rejects: dict[str, int]
    clock: int | None
    scores: dict[str, Any]
    order: OrderState
    join: JoinState
    alarms: AlarmState
    fields: Known
    renamed: dict[str, str] = {}
    origin: int = 0
    tag_sets: list[tuple[int, ...]] = []


class Turn(msgspec.Struct):
    """A key's steps up to its next report. They are joined, then forecast, then scored.

    Joining may be some turns ahead of scoring, so if a report is due it notes its figures here.
    """

    learner: Learner
    steps: list[Step]
    source: str
    standing: tuple[int, ...] | None = None
    rejects: dict[str, int] | None = None


Work = Iterator[Turn | None]  # None asks that the turns so far be finished first


class Learner:
    """Turns one key's events into steps for its model. `rounds` takes those of many keys at once.

    >>> from bayes_stream import MultinomialNB
    >>> from bayes_stream.learner.rounds import take_turns
    >>> learner = Learner("shop", MultinomialNB(), Policy())
    >>> events = [Event("late parcel", id="1"), Event(label="post", id="1")]
    >>> take_turns([learner.take(Batch("", events))])
    >>> learner.counters["learned"], learner.model.predict_one("parcel")
    (1, 'post')
    """

    def __init__(self, key: str, model: Model, policy: Policy) -> None:
        self.key, self.model, self.policy = key, model, policy
        self.counters = counters = _NO_COUNTS.copy()
        self.rejects = Rejects(key)
        self.refused = 0  # by the model, which joining cannot foresee, so not among those counts
        self.classes = classes = (
            (TagSets if model.has_tags else Classes)(model) if model.classifies else None
        )
        self.scores: Any = (
            TagScores(classes)
            if type(classes) is TagSets
            else ClassScores()
            if classes
            else NumberScores()
        )
        self.intake = Intake(model)
        self._orderer = Orderer(policy, counters)
        self.recall = Recall(policy, classes is not None)
        self.joiner = Joiner(
            self.recall, policy, classes, model.can_unlearn, counters, self.rejects.refuse
        )
        self.alarms = Alarms(policy, classes)
        self.clock: int | None = None  # the latest event time
        self.unreported = False
        self.origin = 0  # the stamp of the seed that it started from
        # Set until its storage is rid of what it has let go. Erased records are listed, for seeds.
        self.erased: list[Event] | None = None

    @property
    def due(self) -> int | None:
        return self._orderer.due

    @property
    def is_used(self) -> bool:
        return bool(self.counters["events"] or self.unreported)

    @property
    def names(self) -> list[str]:
        return self.classes.names if self.classes else []

    @property
    def nbytes(self) -> int:
        """Of memory."""
        held = self.recall.warm_bytes + self.recall.cold_bytes + 2 * self._orderer.nbytes
        return _OVERHEAD + self.model.nbytes + held + self.scores.nbytes + self.alarms.nbytes

    def standing(self) -> tuple[int, ...]:
        """Its figures, as `STANDING` names them. The size leaves out the model."""
        recall, orderer, delays = self.recall, self._orderer, self.joiner.delays
        return (
            *self.counters.values(),
            recall.records.count,
            recall.labels.count,
            len(orderer),
            int(delays.lag),
            int(delays.delay / 1000),
            delays.records - delays.at_last_label,
            _OVERHEAD + recall.size + orderer.nbytes,
            NO_TIME if self.joiner.clock is None else self.joiner.clock,
            sum(self.rejects.counts.values(), self.refused),
            sum(self.alarms.counts.values()),
        )

    def rejects_with(self, counts: dict[str, int]) -> dict[str, int]:
        """Those counts of its rejections, with the model's refusals."""
        refused = {"bad_value": counts.get("bad_value", 0) + self.refused} if self.refused else {}
        return dict(sorted((counts | refused).items()))

    def take(self, batch: Batch, ahead: Sequence[Batch] = ()) -> Generator[Turn | None, None, bool]:
        """`ahead` holds the key's batches in this block. Returns whether any event was changed."""
        self.rejects.source, untyped = batch.source, batch.untyped
        changed = self.intake.take(batch, self.recall.record_with, ahead)
        for kind, run in groupby(batch.events, type):
            events: list[Any] = list(run)
            if kind is Event:
                times = [event.time for event in events if event.time is not None]
                if times and (self.clock is None or max(times) > self.clock):
                    self.clock = max(times)
                yield from self._turns(self._orderer.order(events, batch.source))
            else:
                for event in events:
                    yield from self._obey(event, untyped)
            self.unreported |= kind is not Event or self._orderer.due is not None
        return changed

    def close(self, why: str) -> Work:
        """See to what still waits, before the key is forgotten."""
        self.rejects.source = ""
        yield from self._turns(self._orderer.release(FOREVER))
        for held in self.recall.labels.all():
            self.joiner.give_up(held, why)
            self.unreported = True

    def _obey(self, event: AnyEvent, untyped: Untyped | None) -> Work:
        if isinstance(event, Rejection):
            self.rejects.add(event)
        elif isinstance(event, Release):
            yield from self._turns(self._orderer.release(event.until))
        else:
            yield None
            try:
                match event:
                    case Retirement(name):
                        self._retire(name)
                    case Renaming(old, new):
                        self.rename(old, new)
                    case Erasure(id, record):
                        if record:
                            record.id, record.x = id, self.intake.read(record, untyped)
                        self.erase(id, record)
                    case Ageing(now):
                        self.recall.age(now, micros(self.policy.max_remembered_age))
                        self.erased = self.erased or []
            except ValueError as error:
                code = error.code if isinstance(error, RefusalError) else "bad_value"
                asked = Event(label=getattr(event, "label", None), id=getattr(event, "id", None))
                self.rejects.add(rejection_of(asked, code, str(error)), counted=False)

    def _retire(self, name: str) -> None:
        if (column := self.classes.tags.find(name) if self.classes else None) is None:
            raise ValueError(f"there is no class {name!r} to retire")
        self.model.retire_class(self.model.classes_[column])
        if isinstance(self.classes, TagSets):
            self.classes.move(column, None)
        else:
            self.recall.move_class(column, None)
        self.counters["learned"] -= self.scores.forget_class(column)

    def rename(self, old: str, new: str) -> tuple[int, int] | None:
        """As `Classes.rename`."""
        if not self.classes:
            raise ValueError("this model predicts numbers, and has no classes to rename")
        if merged := self.classes.rename(old, new):
            if not self.model.has_tags:  # whose labels keep their numbers
                self.recall.move_class(*merged)
            self.scores.merge_class(*merged, self.recall.records.all())
            self.alarms.shifts = ShiftWatch()  # or the merger would pass for drift
        return merged

    def erase(self, id: str, given: Event | None) -> None:
        self.erased = erased = self.erased or []
        unordered = self._orderer.take(id)
        for held in (found := self.recall.erase(id, given)):
            self.unlearn(held)
        erased += [e for e in (*(held.event for held in found), *unordered) if e.x is not None]
        self.alarms.forget_records()
        if given:
            erased.append(given)
        if not (found or unordered):
            raise RefusalError("no_record", f"there is no record with the id {id!r}")

    def unlearn(self, held: Held) -> None:
        """As far as the model can, and with the words that only this record had."""
        if held.event.x is not None:
            is_learnt, label = held.label == held.label, held.label
            y = self.classes.values[int(label)] if self.classes and is_learnt else label
            self.model.erase_one(held.event.features, y if is_learnt else None, held.event.weight)
            self.counters["learned"] -= bool(
                is_learnt and held.event.weight and self.model.can_unlearn
            )

    def _turns(self, events: list[Event]) -> Iterator[Turn]:
        start, counters, source = 0, self.counters, self.rejects.source
        while start < len(events):
            interval = 100 if counters["events"] < 2000 else 1000
            to_report = interval - counters["events"] % interval
            part, start = events[start : start + to_report], start + to_report
            turn = Turn(self, self.joiner.steps(part, source), source)
            counters["events"] += len(part)
            self.unreported = len(part) < to_report
            if not self.unreported:
                turn.standing, turn.rejects = self.standing(), self.rejects.counts.copy()
            yield turn

    def refuse(self, event: Event, source: str, reason: str) -> None:
        """As its model has."""
        rejection = rejection_of(event, "bad_value", reason)
        rejection.place, self.refused = full_place(source, event.place), self.refused + 1
        self.rejects.add(rejection, counted=False)

    def snapshot(self, whole: bool = True) -> Snapshot:
        """Unless it is `whole`, what the key remembers stays on its pages."""
        return Snapshot(
            model=self.model.export(),
            counters={name: count for name, count in sorted(self.counters.items()) if count > 0},
            rejects=self.rejects_with(self.rejects.counts),
            clock=self.clock,
            scores=self.scores.export(),
            order=self._orderer.export(),
            join=self.joiner.export(whole),
            alarms=self.alarms.export(),
            fields=self.intake.known,
            renamed=self.classes.renamed if self.classes else {},
            origin=self.origin,
            tag_sets=self.classes.sets if isinstance(self.classes, TagSets) else [],
        )

    def to_bytes(self, whole: bool = True) -> bytes:
        return state.dump(self.snapshot(whole))

    @classmethod
    def from_bytes(cls, key: str, model: Model, policy: Policy, data: bytes) -> Learner:
        """`model` must have learnt nothing, unless the snapshot has none."""
        if (stored := msgspec.convert(state.load(data), Snapshot)).model is not None:
            model.restore(stored.model)
        learner = cls(key, model, policy)
        learner.counters |= {name: stored.counters.get(name, 0) for name in _NO_COUNTS}
        learner.rejects.counts.update(stored.rejects)
        learner.clock, learner.intake = stored.clock, Intake(model, stored.fields)
        learner.origin = stored.origin
        if learner.classes and stored.renamed:
            learner.classes.follow(stored.renamed)
        if isinstance(learner.classes, TagSets):
            learner.classes.restore(stored.tag_sets)
        learner.scores.restore(stored.scores)
        learner._orderer.restore(stored.order)
        learner.joiner.restore(stored.join)
        learner.alarms.restore(stored.alarms)
        return learner
