"""Records and their labels, however they arrive, to the steps that a model should take."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats.reading.names import comparable
from bayes_stream.learner.events import Event, RefusalError, full_place, size_of
from bayes_stream.learner.intake.classes import Classes, TagSets
from bayes_stream.learner.intake.delays import Delays
from bayes_stream.learner.intake.memory import NO_LABEL, ColdState, Held
from bayes_stream.learner.intake.past import ERASED, Run, spelt
from bayes_stream.learner.intake.recall import Recall
from bayes_stream.learner.policy import FOREVER, Policy, micros

_TOO_LONG_AGO = "its record was learnt too long ago to be corrected"


class JoinState(msgspec.Struct):
    clock: int | None
    held: Array  # MessagePack, which is quicker to read when its types are known
    past: list[Run] = []
    cold: dict[str, ColdState] = {}
    delays: Delays = msgspec.field(default_factory=Delays)


class Step(msgspec.Struct, gc=False):
    event: Event
    label: float = NO_LABEL
    weight: float = 0.0
    predicted: bool = True
    scored: bool = False
    held: Held | None = None  # where the forecast is to be kept, or was
    width: int = 0  # the classes known when it was made


class Joiner:
    """Matches events by id, so that each record is predicted once and learnt once, under its last
    label. The clock follows records only: labels may run far ahead in a backfill."""

    def __init__(
        self,
        recall: Recall,
        policy: Policy,
        classes: Classes | TagSets | None,
        can_unlearn: bool,
        counters: dict[str, int],
        reject: Callable[[Event, str, str], None],
    ) -> None:
        self._classes, self._can_unlearn = classes, can_unlearn
        self._resolve: Callable[[Any], float] = classes.column_for if classes else float
        self._counters, self._reject = counters, reject
        self._within = None if policy.within is None else micros(policy.within)
        self._ages = micros(policy.max_age) != FOREVER or self._within is not None
        self.delays = Delays()
        self._recall, self._past = recall, recall.past
        self._records, self._labels, self._learnt = recall.records, recall.labels, recall.learnt
        self._returning: set[str | None] = set()  # the ids in these events that the past may have
        self.clock: int | None = None
        self._steps: list[Step] = []

    def steps(self, events: list[Event], source: str) -> list[Step]:
        records, labels, learnt = self._records, self._labels, self._learnt
        if self._recall.is_paged or self._past:
            self._recall.thaw(ids := [event.id for event in events])
            self._returning = self._past.among(ids)
        returning = self._returning
        for event in events:
            id = event.id
            try:
                if id and (event.x is None or id in learnt or id in records or id in returning):
                    self._follow_up(id, event, source)
                else:
                    self._admit(event, labels.take(id) if id and id in labels else None)
            except RefusalError as refusal:
                self._reject(event, refusal.code, str(refusal))
            if self._ages:
                self._expire()
        steps, self._steps = self._steps, []
        returning.clear()
        return steps

    def _admit(self, event: Event, early: Held | None, carried: float = NO_LABEL) -> None:
        """Predict a record. Learn it if it has a label: its own, an early one, or one `carried`
        over from before it was edited. Else keep it until one comes."""
        if self._within is not None and event.id is not None and event.time is None:
            raise RefusalError("bad_value", "it has no time, so `within` cannot tell when it fails")
        label, scored = carried, False
        if early and (event.label is not None or not event.weight):
            self._counters["duplicates"] += 1  # the record has no need of it
        if not event.weight:  # it is never to be learnt
            label = NO_LABEL
        elif event.label is not None:
            label, scored = self._resolve(event.label), True
        elif early:
            try:
                label, scored = self._resolve(early.event.label), True
                event.weight = _weight(early.event, event)
                self._counters["early_labels"] += 1
            except RefusalError as refusal:
                self._reject(early.event, refusal.code, str(refusal))
        if event.time is not None and (self.clock is None or event.time > self.clock):
            self.clock = event.time
        delays = self.delays
        delays.records += 1
        if self._within is not None and event.weight:
            self._expose(event, label, early)
        elif label == label:
            delays.at_last_label = delays.records
            self._steps.append(Step(event, label, event.weight, True, scored))
            self._remember(event, label)
        elif event.id is None or not event.weight:
            self._steps.append(Step(event))
        else:
            width = len(self._classes.names) if self._classes else 0
            held = Held(event, event.size + 4 * width, self.clock, number=delays.records)
            self._steps.append(Step(event, held=held, width=width))
            if self._records.put(event.id, held):
                self._expire()

    def _expose(self, event: Event, label: float, early: Held | None) -> None:
        """A success waits as long as a failure must, or the rate would seem too high meanwhile."""
        if event.id is None:  # so nothing more can come
            self.delays.at_last_label = self.delays.records
            self._steps.append(
                Step(event, label if label == label else 0.0, event.weight, True, True)
            )
            return
        label = label if not early or self._is_in_time(early.event, event) else NO_LABEL
        held = Held(event, event.size, event.time, label, number=self.delays.records)
        self._steps.append(Step(event, held=held))
        self._records.put(event.id, held)

    def _is_in_time(self, label: Event, record: Event) -> bool:
        if self._within is None or label.time is None or record.time is None:
            return True
        return label.time - record.time <= self._within

    def _learn_late(self, held: Held, label: float, time: int | None) -> None:
        """A record that has been taken from those that wait."""
        event, now = held.event, self.clock if time is None else time
        self._steps.append(Step(event, label, event.weight, False, True, held))
        self._remember(event, label)
        delay = 0 if now is None or event.time is None else max(now - event.time, 0)
        self.delays.note(self.delays.records - (held.number or self.delays.records), delay)

    def _remember(self, event: Event, label: float) -> None:
        if event.id is not None and self._learnt.put(
            event.id, Held(event, event.size, self.clock, label)
        ):
            while self._learnt.is_over():
                self._let_go(self._learnt.take_oldest())

    def _let_go(self, held: Held) -> None:
        self._recall.digest(held, self._past)
        self._returning.add(held.event.id)

    def _follow_up(self, id: str, event: Event, source: str) -> None:
        held = self._learnt.get(id) or self._records.get(id)
        if event.x is None and event.label is None:
            self._take_back(id)
        elif held is None and event.x is None:
            self._label_alone(id, event, source)
        elif held is None or (
            event.x and event.x != held.event.x and spelt(event.x) != spelt(held.event.x)
        ):
            self._other_content(id, held, event)
        elif event.label is None or self._is_label(held.label, event.label):
            self._counters["duplicates"] += 1
        elif not event.x and held.echo is not None and self._is_label(held.echo, event.label):
            held.echo = None
            self._counters["duplicates"] += 1
        elif not self._is_in_time(event, held.event):
            self._counters["duplicates"] += 1
            self._counters["late_events"] += 1
        elif id in self._records:
            label, held.event.weight = self._resolve(event.label), _weight(event, held.event)
            if self._within is None:
                self._learn_late(self._records.take(id), label, event.time)
            else:
                held.label = label
            self._counters["delayed_labels"] += 1
        else:
            self._require_unlearning("its label cannot be corrected")
            label = self._resolve(event.label)
            self._unlearn(id)
            held.event.weight = _weight(event, held.event)
            self._steps.append(Step(held.event, label, held.event.weight, False))
            self._remember(held.event, label)
            self._counters["corrections"] += 1

    def _take_back(self, id: str) -> None:
        """The record waits for a label again. Its score stands, so the next label is not scored."""
        learnt = self._past.label_of(id, None) if id in self._returning else None
        if id in self._learnt:
            self._require_unlearning("its label cannot be taken back")
            held = self._unlearn(id)
            self._counters["corrections"] += 1
            if self._records.put(id, Held(held.event, held.size, self.clock)):
                self._expire()
        elif id in self._labels:
            self._labels.take(id)
            self._counters["corrections"] += 1
            self._counters["duplicates"] += 1  # the label that never met its record
        elif (waiting := self._records.get(id)) and waiting.label == waiting.label:
            waiting.label = NO_LABEL
            self._counters["corrections"] += 1
        elif id in self._records or (learnt is not None and not math.isfinite(learnt)):
            self._counters["duplicates"] += 1
        elif learnt is not None:
            raise RefusalError("cannot_unlearn", f"{_TOO_LONG_AGO} by a label alone")
        else:
            reason = "it has a null label and nothing to predict from, and no record has its id"
            raise RefusalError("no_features", reason)

    def _label_alone(self, id: str, event: Event, source: str) -> None:
        learnt = self._past.label_of(id, None) if id in self._returning else None
        if learnt is None or math.isnan(learnt):
            self._keep_label(id, event, source)
        elif learnt == ERASED or self._is_label(learnt, event.label):
            self._counters["duplicates"] += 1
        else:
            raise RefusalError("cannot_unlearn", f"{_TOO_LONG_AGO} by a label alone")

    def _other_content(self, id: str, held: Held | None, event: Event) -> None:
        """An id alone does not show that two records are one."""
        learnt = self._past.label_of(id, event.x) if id in self._returning else None
        if learnt == ERASED:
            self._counters["duplicates"] += 1
        elif learnt is not None and (event.label is None or self._is_label(learnt, event.label)):
            self._counters["duplicates"] += 1
            if held and event.label is None:
                held.echo = learnt
        elif learnt is not None and not math.isnan(learnt):
            self._require_unlearning("its label cannot be corrected")
            if not self._classes or learnt % 1:
                raise RefusalError("cannot_unlearn", _TOO_LONG_AGO)
            label = self._resolve(event.label)
            self._steps += (
                Step(event, int(learnt), -1.0, False),
                Step(event, label, event.weight, False),
            )
            self._let_go(Held(event, 0, 0, label))
            self._counters["corrections"] += 1
        elif held and (event.edits or self._stood_in(held, event)):
            self._edit(id, held, event)
        else:
            if event.label is not None:
                self._resolve(event.label)  # so that a refusal comes before anything changes
            if held:
                self._let_go((self._learnt if id in self._learnt else self._records).take(id))
            self._counters["reused_ids"] += learnt is None and id in self._returning
            self._admit(event, self._labels.take(id) if id in self._labels else None)

    def _stood_in(self, held: Held, record: Event) -> bool:
        """Whether a blank text was only a table's row for the label of a record yet to come."""
        return held.event.x == "" and record.label is None and self._can_unlearn

    def _edit(self, id: str, held: Held, event: Event) -> None:
        if id in self._learnt:
            self._require_unlearning("it cannot be replaced by an edited one")
        if event.label is not None:
            self._resolve(event.label)  # so that a refusal comes before anything changes
        if id in self._learnt:
            self._unlearn(id)
        else:
            self._records.take(id)
        self._admit(event, None, held.label)
        self._counters["edits"] += 1

    def _unlearn(self, id: str) -> Held:
        held = self._learnt.take(id)
        self._steps.append(Step(held.event, held.label, -held.event.weight, False))
        return held

    def _require_unlearning(self, consequence: str) -> None:
        if not self._can_unlearn:
            reason = (
                f"a record with this id was learnt and this model cannot unlearn, so {consequence}"
            )
            raise RefusalError("cannot_unlearn", reason)

    def _keep_label(self, id: str, event: Event, source: str) -> None:
        if id in self._labels:
            same = comparable(self._labels.take(id).event.label) == comparable(event.label)
            self._counters["duplicates" if same else "corrections"] += 1
        event.place = full_place(source, event.place)
        times = [time for time in (event.time, self.clock) if time is not None]
        if self._labels.put(id, Held(event, size_of(event.label), max(times, default=None))):
            self._expire()

    def _is_label(self, learnt: float, label: Any) -> bool:
        if self._classes:
            return learnt // 1 == self._classes.find(label)
        return learnt in (label, float(np.float32(label)))  # as the past keeps it

    def _expire(self) -> None:
        for held in self._records.expire(self.clock):
            if self._within is None:
                self._let_go(held)
                self._counters["expired_records"] += 1
            else:
                self._learn_late(held, held.label if held.label == held.label else 0.0, None)
        for held in self._labels.expire(self.clock):
            self.give_up(held, "it had waited as long as the limits allow")

    def give_up(self, label: Held, why: str) -> None:
        self._counters["expired_labels"] += 1
        reason = f"the label found no record with its id, and {why}; the record may have expired"
        self._reject(label.event, "no_record", reason)

    def export(self, whole: bool) -> JoinState:
        """Unless it is `whole`, it needs its `pages`, and must have just been frozen."""
        memories = self._recall.memories.items()
        held = {name: memory.all() if whole else [] for name, memory in memories}
        cold = {name: memory.export() for name, memory in memories if not whole}
        encoded = np.frombuffer(msgspec.msgpack.encode(held), np.uint8)
        return JoinState(self.clock, encoded, self._past.export(), cold, self.delays)

    def restore(self, state: JoinState) -> None:
        self.clock, self.delays = state.clock, state.delays
        self._recall.is_paged = bool(state.cold)
        self._past.restore(state.past)
        for name, items in _decode_memories(state.held.data).items():
            self._recall.memories[name].restore(items, state.cold.get(name))


def _weight(label: Event, record: Event) -> float:
    return record.weight if label.weight == 1 else label.weight


_decode_memories = msgspec.msgpack.Decoder(dict[str, list[Held]]).decode
