"""Records or labels that a key remembers, by id and in order of age.

They are in memory until they are frozen. Then they are on small pages in the store, and memory has
eight bytes for each. A page is thawed when one of its ids comes up, or when it is the oldest.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import msgspec
import numpy as np
import zstandard
from xxhash import xxh32_intdigest

from bayes_stream.compiled import Array
from bayes_stream.learner.events import Event

NO_LABEL = math.nan
_PAGE = 24 << 10  # bytes, as `size_of` counts them
_OBJECTS, _PAGE_OBJECTS = 300, 150  # bytes of Python's, for a record and for a page
_NUMBER_BITS = 32
_NUMBER = (1 << _NUMBER_BITS) - 1


class Held(msgspec.Struct, array_like=True, gc=False):
    """A remembered record or label."""

    event: Event
    size: int
    since: int | None
    label: int | float = NO_LABEL  # as learnt: a class's column, or the number
    forecast: bytes = b""  # while it waits for its label
    echo: float | None = None  # the label of an older record with its id, that has come again
    route: int = 0  # as in `review`
    number: int = 0  # of its key's records, when it began to wait


class Pager(Protocol):
    """Where a key's pages are, by their stamps."""

    def read_page(self, stamp: int) -> bytes: ...

    def write_page(self, data: bytes) -> int: ...


class ColdState(msgspec.Struct):
    pages: dict[int, int]  # their stamps, by number
    index: Array
    size: int


_decode_page = msgspec.msgpack.Decoder(list[Held]).decode


def _hashes(ids: Iterable[Any]) -> Array:
    return np.fromiter(map(xxh32_intdigest, map(str.encode, ids)), "<u8") << _NUMBER_BITS


class Memory(OrderedDict[str, Held]):
    """Oldest first, within limits of count, bytes and age. As a dict it has only what is warm, so
    `thaw` an id before looking for it."""

    __slots__ = "_cold_size", "_frozen", "_index", "_limits", "_pages", "pager", "size"

    def __init__(self, count: int, size: int, age: int) -> None:
        self._limits = count, size, age
        self.size = self._cold_size = self._frozen = 0
        self._pages: Any = None  # oldest first: by number, a stamp or else what was thawed
        self._index: Any = None  # sorted: an id's hash, then the number of its page
        self.pager: Any = None

    @property
    def count(self) -> int:
        return len(self) + self._frozen

    def take(self, id: str) -> Held:
        held = self.pop(id)
        self.size -= held.size
        return held

    def put(self, id: str, held: Held) -> bool:
        """Returns whether that has passed a limit."""
        self[id] = held
        self.size += held.size
        return self.is_over()

    def is_over(self) -> bool:
        return self.size > self._limits[1] or len(self) + self._frozen > self._limits[0]

    def _oldest(self) -> Held:
        while self._pages:
            number = next(iter(self._pages))
            page = self._thawed(number)
            while page and not self._has(page[-1]):
                page.pop()
            if page:
                return page[-1]
            del self._pages[number]
        return next(iter(self.values()))

    def take_oldest(self) -> Held:
        if self._pages:
            return self.take(self._oldest().event.id or "")
        held = self.popitem(last=False)[1]
        self.size -= held.size
        return held

    def expire(self, clock: int | None) -> Iterator[Held]:
        while self or self._frozen:
            if (oldest := self._oldest()).since is None:  # it came before any time was known
                oldest.since = clock
            too_old = clock is not None and clock - (oldest.since or 0) > self._limits[2]
            if not (too_old or self.is_over()):
                return
            yield self.take_oldest()

    def _has(self, held: Held) -> bool:
        return self.get(held.event.id or "") is held

    def _thawed(self, number: int) -> list[Held]:
        """Newest first. Those that have been taken since are still listed."""
        if type(page := self._pages[number]) is int:
            page = _decode_page(zstandard.decompress(self.pager.read_page(page)))
            self.update((held.event.id or "", held) for held in page)
            self._frozen -= len(page)
            self._cold_size -= sum(held.size for held in page)
            page = self._pages[number] = page[::-1]
        return page

    def thaw(self, ids: Sequence[str | None]) -> None:
        if self._frozen:
            hashes = _hashes(filter(None, ids))
            starts = self._index.searchsorted(hashes)
            stops = self._index.searchsorted(hashes | _NUMBER, "right")
            for at in np.flatnonzero(stops > starts).tolist():
                for number in (self._index[starts[at] : stops[at]] & _NUMBER).tolist():
                    if number in self._pages:
                        self._thawed(number)

    def all(self) -> list[Held]:
        """Oldest first."""
        pages = map(self._thawed, list(self._pages or ()))
        paged = {id(h): h for page in pages for h in reversed(page) if self._has(h)}
        return [*paged.values(), *(held for held in self.values() if id(held) not in paged)]

    def freeze(self, pager: Pager) -> None:
        """Put all that is warm on pages. What was thawed goes back to its place in the order."""
        if self._pages is None:
            self._pages, self._index = OrderedDict(), np.zeros(0, "<u8")
        self.pager, pages = pager, self._pages
        thawed = [number for number, page in pages.items() if type(page) is list]
        written = {n: [held for held in reversed(pages[n]) if self._has(held)] for n in thawed}
        for held in (held for page in written.values() for held in page):
            del self[held.event.id or ""]
        written |= enumerate(_in_pages(self.values()), next(reversed(pages), -1) + 1)
        numbers = np.fromiter(pages.keys() - written.keys(), "<u8")
        if thawed or len(self._index) > self._frozen:
            self._index = self._index[np.isin(self._index & _NUMBER, numbers)]
        for number, page in written.items():
            if page:
                pages[number] = pager.write_page(
                    zstandard.compress(msgspec.msgpack.encode(page), 1)
                )
            else:
                del pages[number]
        new = _hashes(held.event.id for page in written.values() for held in page)
        new |= np.fromiter(written, "<u8").repeat(list(map(len, written.values())))
        new.sort()
        self._index = np.insert(self._index, self._index.searchsorted(new), new)
        self._frozen, self._cold_size = len(self._index), self.size
        self.clear()

    @property
    def warm_bytes(self) -> int:
        return self.size - self._cold_size + _OBJECTS * len(self)

    @property
    def cold_bytes(self) -> int:
        return self._index.nbytes + _PAGE_OBJECTS * len(self._pages)

    @property
    def pages(self) -> list[int]:
        """Their stamps, just after a freeze."""
        return list(self._pages.values()) if self._pages else []

    def export(self) -> ColdState:
        return ColdState(dict(self._pages), self._index, self.size)

    def restore(self, warm: list[Held], cold: ColdState | None) -> None:
        self.update((held.event.id or "", held) for held in warm)
        if cold:
            self._pages, self._index = OrderedDict(sorted(cold.pages.items())), cold.index
            self._frozen, self._cold_size = len(cold.index), cold.size
        self.size = self._cold_size + sum(held.size for held in warm)


def _in_pages(records: Iterable[Held]) -> Iterator[list[Held]]:
    page, size = list[Held](), 0
    for held in records:
        page.append(held)
        if (size := size + held.size) >= _PAGE:
            yield page
            page, size = [], 0
    if page:
        yield page
