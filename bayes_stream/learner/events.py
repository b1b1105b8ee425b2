"""What a learner is given, and the rules that it follows."""

from itertools import groupby
from operator import attrgetter
from typing import Any, ClassVar

import msgspec
import numpy as np

from bayes_stream.features.vectors import with_vector
from bayes_stream.formats.reading.records import as_text
from bayes_stream.formats.reading.values import Conventions, from_micros
from bayes_stream.models.checks import require

FOREVER = 1 << 62  # in microseconds
NULL = ""  # a label that was given as null, until it is known whether that takes one back


class _Stored(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """By position, after its tag: there is one for each record."""


class Event(_Stored, tag=0):
    """A record, a label for one, or both. With neither, it takes back the label of its id."""

    x: Any = None  # None for a label alone; empty if the fields were there but blank
    label: str | float | None = None
    id: str | None = None
    time: int | None = None  # microseconds since 1970
    place: int | str = 0  # within its batch's source, or in full once it has to wait
    weight: float = 1.0
    timestamp: int | None = None  # of its element in a pipeline
    kept: list[Any] | None = None  # the user's own columns, until it is predicted
    doubt: str | None = None  # why it is to be rejected, if its key has had no label
    edits: bool = False  # whether it replaces a record that has its id and other content
    vector: bytes | None = None  # of single-precision numbers

    @property
    def features(self) -> Any:
        """As a model takes them."""
        return with_vector(self.x, np.frombuffer(self.vector, "<f4")) if self.vector else self.x

    @property
    def size(self) -> int:
        return size_of(self.x) + len(self.vector or b"")


class Rejection(_Stored, tag=1):
    code: str
    reason: str = ""
    raw: str = ""
    place: int | str = 0
    id: str | None = None


class Release(_Stored, tag=2):
    """Let the events up to a time have their turn."""

    until: int


class Retirement(_Stored, tag=3):
    label: str


class Drop(_Stored, tag=4):
    pass


class Erasure(_Stored, tag=5):
    id: str
    record: Event | None = None  # for a key that no longer holds it


class Renaming(_Stored, tag=6):
    old: str
    new: str


class Ageing(_Stored, tag=7):
    """Let go of the learnt records that are too old by now."""

    now: int


AnyEvent = Event | Rejection | Release | Retirement | Drop | Erasure | Renaming | Ageing


class Untyped(_Stored):
    """How to read values whose types a key has yet to settle."""

    conventions: Conventions
    declared: list[str]  # the fields that need no reading
    text: str | None = None  # the field that was named as the text, if there are others too


class Batch(_Stored):
    """Consecutive events of one key from one source."""

    source: str
    events: list[AnyEvent]
    untyped: Untyped | None = None


def joined(batches: list[Batch]) -> list[Batch]:
    """With neighbours that are read alike made one."""
    if len(batches) < 2:
        return batches
    runs = groupby(batches, attrgetter("source", "untyped"))
    return [
        Batch(source, [e for batch in run for e in batch.events], how)
        for (source, how), run in runs
    ]


class DropKey(msgspec.Struct, frozen=True):
    """An element that removes a key's model and everything that it remembers."""

    key: Any


class RetireClass(msgspec.Struct, frozen=True):
    """An element that makes a key's model forget a class."""

    key: Any
    label: Any


class RenameClass(msgspec.Struct, frozen=True):
    """An element that renames a key's class, or merges it into another. Later labels follow."""

    key: Any
    old: Any
    new: Any


class ForgetRecord(msgspec.Struct, frozen=True):
    """An element that unlearns a record and erases its content from a key's state.

    Give the `record` again if it was learnt too long ago for the key to hold it still.
    """

    key: Any
    id: Any
    record: Any = None


class RefusalError(ValueError):
    """One event will not do, and goes to `rejected` under this code."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How each key treats its stream. Times are in seconds of event time; limits are per key."""

    wait: float | None = None  # take events in time order, waiting this long for stragglers
    max_age: float | None = None  # of a record that waits for its label, or the reverse
    max_pending: int = 1_000_000  # of such records, and of such labels
    max_pending_bytes: int = 256 << 20
    max_remembered: int = 100_000  # learnt records, kept whole to make corrections
    max_remembered_bytes: int = 64 << 20
    expire_after: float | None = None  # forget a key that has been idle this long
    drift_delta: float = 0.002  # ADWIN's sensitivity: larger notices sooner, and errs more
    max_ids: int = 10_000_000  # records beyond those remembered, known again by a digest
    max_remembered_age: float | None = None  # of a learnt record that is kept whole
    min_confidence: float | None = None  # below which a prediction `needs_review`
    audit: float = 0.0  # the share of the others that is sent to review too
    within: float | None = None  # a record that has had no label for so long is learnt as 0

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


def full_place(source: str, place: int | str) -> str:
    return place if isinstance(place, str) else f"{source}:{place}" if source else ""


def size_of(x: Any) -> int:
    """Roughly the bytes that remembering a record takes."""
    if type(x) is str:
        return 200 + len(x)
    values = x.values() if type(x) is dict else ()
    return 200 + sum(80 + _length(value) for value in values)


def _length(value: Any) -> int:
    if type(value) is list:
        return sum(map(len, value)) + 60 * len(value)
    return len(value) if type(value) in (str, bytes) else 0


def rejection_of(event: Event, code: str, reason: str) -> Rejection:
    parts = {"id": event.id, "time": from_micros(event.time), "label": event.label}
    if type(event.label) is str and event.label.startswith("\x1f"):
        parts["label"] = event.label.split("\x1f")[1:]  # type: ignore[assignment]
    content = event.x if isinstance(event.x, dict) else {"text": event.x}
    given = ((name, v) for name, v in (parts | content).items() if v is not None)
    raw = as_text({name: v.decode() if type(v) is bytes else v for name, v in given})
    return Rejection(code, reason, raw, event.place, event.id)


encode_batches = msgspec.msgpack.Encoder().encode
decode_batches = msgspec.msgpack.Decoder(list[Batch]).decode
