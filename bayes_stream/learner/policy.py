"""The rules that a learner follows."""

from typing import ClassVar

import msgspec

from bayes_stream.learner.events import size_of
from bayes_stream.models.checks import require

FOREVER = 1 << 62  # in microseconds


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How each key treats its stream. Times are in seconds of event time; limits are per key.

    At a limit, the oldest goes first. Settings that default to None are off until given.

    Args:
        wait: take events in time order, waiting this long for stragglers. By default they are
            taken as they arrive.
        max_age: how long a record waits for its label, or a label for its record.
        max_pending, max_pending_bytes: the most records that wait for a label, and their size. The
            same limits apply separately to labels that wait, and to events held by `wait`.
        max_remembered, max_remembered_bytes: the most learnt records that are kept whole, for
            corrections and edits, and their size.
        expire_after: forget a key that has been idle this long.
        drift_delta: ADWIN's sensitivity to drift, between 0 and 1. Larger notices sooner, and
            raises more false alarms.
        max_ids: the most older records that are known by a digest, so as not to learn a repeat.
        max_remembered_age: how long a learnt record is kept whole. It stays learnt after that.
        min_confidence: below this, a prediction `needs_review`. Only for a classifier.
        audit: the share of the other predictions that is sent to review too, among those with an
            id. It needs `min_confidence`.
        within: how long a record waits before it is learnt, as 0 if no label has come. Only for a
            model of numbers, such as an A/B test.
    """

    wait: float | None = None
    max_age: float | None = None
    max_pending: int = 1_000_000
    max_pending_bytes: int = 256 << 20
    max_remembered: int = 100_000
    max_remembered_bytes: int = 64 << 20
    expire_after: float | None = None
    drift_delta: float = 0.002
    max_ids: int = 10_000_000
    max_remembered_age: float | None = None
    min_confidence: float | None = None
    audit: float = 0.0
    within: float | None = None

    adjustable: ClassVar = "max_remembered_age", "min_confidence", "audit"  # under stored state

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            require(value is None or 0 <= value < 1e12, name, value, "zero or more")
        require(0 < self.drift_delta < 1, "drift_delta", self.drift_delta, "between 0 and 1")
        for name, share in ("min_confidence", self.min_confidence), ("audit", self.audit):
            require((share or 0) <= 1, name, share, "from 0 to 1")
        is_gated = self.min_confidence is not None
        require(is_gated or not self.audit, "audit", self.audit, "given with min_confidence")

    @property
    def needs_times(self) -> bool:
        return (
            self.wait,
            self.max_age,
            self.expire_after,
            self.max_remembered_age,
            self.within,
        ) != (None,) * 5

    @property
    def most_kept(self) -> int:
        """Of the records that a key has learnt."""
        return min(self.max_remembered, self.max_remembered_bytes // size_of(""))


def micros(seconds: float | None) -> int:
    return FOREVER if seconds is None else round(seconds * 1e6)
