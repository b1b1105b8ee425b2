"""Events in the order of their times."""

import heapq

import msgspec

from bayes_stream.learner.events import Event, full_place
from bayes_stream.learner.policy import FOREVER, Policy, micros


class OrderState(msgspec.Struct):
    held: list[tuple[int, int, Event]]  # each after its time and its number on arrival
    newest: int
    released: int
    arrivals: int
    size: int


class Orderer:
    """Holds each event until its key has seen one that is `wait` later, or is told to release it.

    An event from before those already released is passed on at once and counted as late. One
    with no time follows all that came before it.
    """

    def __init__(self, policy: Policy, counters: dict[str, int]) -> None:
        self._wait, self._policy, self._counters = micros(policy.wait), policy, counters
        self._heap: list[tuple[int, int, Event]] = []
        self._newest = self._released = -FOREVER
        self._arrivals = self.nbytes = 0

    def __len__(self) -> int:
        return len(self._heap)

    @property
    def due(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def order(self, events: list[Event], source: str) -> list[Event]:
        if self._wait == FOREVER:
            return events
        ready = []
        for event in events:
            time = self._newest if event.time is None else event.time
            if time < self._released:
                self._counters["late_events"] += 1
                ready.append(event)
                continue
            event.place = full_place(source, event.place)
            heapq.heappush(self._heap, (time, self._arrivals, event))
            self._arrivals += 1
            self.nbytes += event.size
            self._newest = max(self._newest, time)
            ready += self.release(max(self._newest - self._wait, -FOREVER))
        return ready

    def release(self, until: int) -> list[Event]:
        ready, policy = [], self._policy
        while self._heap and (
            self._heap[0][0] <= until
            or len(self._heap) > policy.max_pending
            or self.nbytes > policy.max_pending_bytes
        ):
            self._released, _, event = heapq.heappop(self._heap)
            self.nbytes -= event.size
            ready.append(event)
        return ready

    def take(self, id: str) -> list[Event]:
        taken = [event for *_, event in self._heap if event.id == id]
        self._heap = sorted(each for each in self._heap if each[2].id != id)
        self.nbytes -= sum(event.size for event in taken)
        return taken

    def export(self) -> OrderState:
        times = self._newest, self._released
        return OrderState(sorted(self._heap), *times, self._arrivals, self.nbytes)

    def restore(self, state: OrderState) -> None:
        self._heap, self._newest, self._released = state.held, state.newest, state.released
        self._arrivals, self.nbytes = state.arrivals, state.size
