"""How late a key's labels usually are, and how long it is since the last."""

import msgspec

_SPAN = 200  # labels that the means fade over


class Delays(msgspec.Struct):
    records: int = 0
    at_last_label: int = 0  # the records by then
    late: int = 0  # labels
    lag: float = 0.0  # in records
    delay: float = 0.0  # in microseconds of event time

    def note(self, lag: int, delay: int) -> None:
        self.at_last_label, self.late = self.records, self.late + 1
        rate = 1 / min(self.late, _SPAN)
        self.lag += rate * (lag - self.lag)
        self.delay += rate * (delay - self.delay)
