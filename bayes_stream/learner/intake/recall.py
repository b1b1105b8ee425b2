"""What a key remembers by id: records and labels that wait, learnt records, and their digests."""

import math
from typing import Any

from bayes_stream.learner.events import Event, RefusalError
from bayes_stream.learner.intake.memory import NO_LABEL, Held, Memory, Pager
from bayes_stream.learner.intake.past import ERASED, WEIGHTED, Past, spelt
from bayes_stream.learner.policy import FOREVER, Policy, micros

_NOT_THAT = "what it learnt under that id was not this; give the very text, or every field as JSON"


class Recall:
    def __init__(self, policy: Policy, classifies: bool) -> None:
        self._classifies = classifies
        label_wait = micros(policy.max_age)
        record_wait = label_wait if policy.within is None else micros(policy.within)
        self.records = Memory(policy.max_pending, policy.max_pending_bytes, record_wait)
        self.labels = Memory(policy.max_pending, policy.max_pending_bytes, label_wait)
        self.learnt = Memory(policy.max_remembered, policy.max_remembered_bytes, FOREVER)
        self.past = Past(policy.max_ids)
        self.is_paged = False

    def thaw(self, ids: list[str | None]) -> None:
        for memory in self.memories.values() if self.is_paged else ():
            memory.thaw(ids)

    def record_with(self, id: str) -> Any:
        self.thaw([id])
        held = self.learnt.get(id) or self.records.get(id)
        return held and held.event.x

    def waiting(self, record: Event) -> Held | None:
        """The same record, if it has come before and has no label."""
        self.thaw([record.id])
        held = self.records.get(record.id or "")
        return held if held and spelt(held.event.x) == spelt(record.x) else None

    def has_met(self, record: Event) -> bool:
        self.thaw([id := record.id or ""])
        held = self.learnt.get(id) or self.records.get(id)
        is_held = held is not None and spelt(held.event.x) == spelt(record.x)
        return is_held or self.past.label_of(id, record.x) is not None

    def count_learnt(self, records: list[Event]) -> int:
        """How many of them it has learnt, under the same ids."""
        self.thaw(ids := [record.id for record in records])
        returning, count = self.past.among(ids), 0
        for id, x in ((record.id, record.x) for record in records if record.id):
            if (held := self.learnt.get(id)) and spelt(held.event.x) == spelt(x):
                count += 1
            elif id in returning and (label := self.past.label_of(id, x)) is not None:
                count += math.isfinite(label)
        return count

    def digest(self, held: Held, past: Past) -> None:
        is_weighted = held.event.weight != 1 and self._classifies
        past.add(held.event.id or "", held.event.x, held.label + WEIGHTED * is_weighted)

    def move_class(self, column: int, to: int | None) -> None:
        """With nowhere to go, its records are let go, so that none is unlearnt a second time."""
        for held in (held for held in self.learnt.all() if held.label == column):
            if to is None:
                self.learnt.take(held.event.id or "")
            else:
                held.label = to
        self.past.move_class(column, NO_LABEL if to is None else to)

    def age(self, now: int, limit: int) -> None:
        """Let go of the learnt records that are older than the limit."""
        for held in self.learnt.all():
            held.since = held.event.time or held.since or now
            if now - held.since > limit:
                self.digest(self.learnt.take(held.event.id or ""), self.past)

    def erase(self, id: str, given: Event | None) -> list[Held]:
        """Take out all that has this id. A record that has been let go must be `given`."""
        self.thaw([id])
        if id in self.records:
            self.records[id].label = NO_LABEL  # which it has yet to learn
        found = [memory.take(id) for memory in self.memories.values() if id in memory]
        records = [held.event.x for held in found if held.event.x is not None]
        label = self.past.label_of(id, given.x) if given else None
        if given and label not in (None, ERASED) and spelt(given.x) not in map(spelt, records):
            found.append(from_digest(given, label, self._classifies))
            records.append(given.x)
        elif not records and label is None and any(map(math.isfinite, self.past.labels_of(id))):
            reason = (
                _NOT_THAT if given else "it was learnt too long ago to be held; give the record"
            )
            raise RefusalError("cannot_unlearn", reason)
        for x in records:
            self.past.add(id, x, ERASED)
        return found

    def labels_of(self, id: str) -> list[float]:
        """The latest of each record that has had this id, oldest first."""
        self.thaw([id])
        held = self.learnt.get(id) or self.records.get(id)
        return [*(self.past.labels_of(id) if self.past else ()), *([held.label] if held else ())]

    def digests(self) -> Past:
        """Of all the records that it has learnt."""
        past = self.past.copy()
        for held in self.learnt.all():
            self.digest(held, past)
        return past

    @property
    def memories(self) -> dict[str, Memory]:
        return {"records": self.records, "labels": self.labels, "learnt": self.learnt}

    @property
    def size(self) -> int:
        """Of all that it remembers, on pages or not."""
        return self.records.size + self.labels.size + self.learnt.size + self.past.nbytes

    @property
    def warm_bytes(self) -> int:
        """The memory that `freeze` would free."""
        return self.records.warm_bytes + self.labels.warm_bytes + self.learnt.warm_bytes

    @property
    def cold_bytes(self) -> int:
        """The memory that it would not."""
        paged = self.memories.values() if self.is_paged else ()
        return self.past.nbytes + sum(memory.cold_bytes for memory in paged)

    def freeze(self, pager: Pager) -> None:
        self.is_paged = True
        for memory in self.memories.values():
            memory.freeze(pager)

    def page_with(self, pager: Pager | None) -> None:
        for memory in self.memories.values():
            memory.pager = pager

    @property
    def pages(self) -> list[int]:
        return [stamp for memory in self.memories.values() for stamp in memory.pages]


def from_digest(event: Event, label: float, classifies: bool) -> Held:
    """A record under the label that its digest has. Its weight is zero if that is not known."""
    if label == label and classifies:
        event.weight, label = float(not label % 1), int(label)
    return Held(event, 0, 0, label)
