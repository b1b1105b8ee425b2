"""A worker's live objects, by the stamp of the stored state that they stand for."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

DEFAULT_CACHE_BYTES = 640 << 20


def new_stamp() -> int:
    return secrets.randbits(62) + 1


class Cache:
    """An object is taken out before it is touched, and put back under a new stamp that is stored
    in the same call. If that call's bundle fails, no state names the new stamp and the old one is
    gone, so the retry rebuilds from what was stored."""

    _ALWAYS_KEPT = 2  # a shard and one learner, however large

    def __init__(self) -> None:
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.nbytes = 0
        self._lock = threading.Lock()

    def __contains__(self, stamp: Hashable) -> bool:
        return stamp in self._items

    def __len__(self) -> int:
        return len(self._items)

    def take(self, stamp: Hashable) -> Any:
        with self._lock:
            item, size = self._items.pop(stamp, (None, 0))
            self.nbytes -= size
            return item

    def put(self, stamp: Hashable, item: Any, size: int, limit: int) -> None:
        with self._lock:
            self._items[stamp] = item, size
            self.nbytes += size
            while self.nbytes > limit and len(self._items) > self._ALWAYS_KEPT:
                self.nbytes -= self._items.popitem(last=False)[1][1]

    def clear(self) -> None:
        with self._lock:
            self._items.clear()
            self.nbytes = 0


class Reserve:
    """Room for a few objects that must not be evicted between calls, unless they fall idle."""

    _ROOM, _IDLE = 2, 60.0

    def __init__(self) -> None:
        self._items: dict[int, tuple[Any, float]] = {}

    def take(self, stamp: int) -> Any:
        return self._items.pop(stamp, (None,))[0]

    def admit(self, stamp: int, item: Any) -> bool:
        for old, (_, when) in list(self._items.items()):
            if time.monotonic() - when > self._IDLE:
                self.take(old)
        if has_room := len(self._items) < self._ROOM:
            self._items[stamp] = item, time.monotonic()
        return has_room

    def clear(self) -> None:
        self._items.clear()


CACHE = Cache()
COPYING = Reserve()  # shards in the midst of a rewrite, which an eviction would start again
