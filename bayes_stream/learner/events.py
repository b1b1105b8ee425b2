"""What a learner is given."""

from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from bayes_stream.features.vectors import with_vector
from bayes_stream.formats.reading.records import as_text
from bayes_stream.formats.reading.values import Conventions, from_micros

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
    """An element that removes a key's model and everything that it remembers.

    Args:
        key: the key, or None if the records have none.
    """

    key: Any


class RetireClass(msgspec.Struct, frozen=True):
    """An element that makes a key's model forget a class.

    Args:
        key: the key, or None if the records have none.
        label: the class. It starts afresh if this label comes again.
    """

    key: Any
    label: Any


class RenameClass(msgspec.Struct, frozen=True):
    """An element that renames a key's class, or merges it into another. Later labels follow.

    Args:
        key: the key, or None if the records have none.
        old: the class's name so far.
        new: its name from now on. If that is another class's, the two are merged.
    """

    key: Any
    old: Any
    new: Any


class ForgetRecord(msgspec.Struct, frozen=True):
    """An element that unlearns a record and erases its content from a key's state.

    Args:
        key: the key, or None if the records have none.
        id: the record's id.
        record: the record again, if it was learnt too long ago for the key to hold it still.
    """

    key: Any
    id: Any
    record: Any = None


class RefusalError(ValueError):
    """One event will not do, and goes to `rejected` under this code."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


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
