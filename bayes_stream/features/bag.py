"""One packed record to its bag of features."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import ONE, Array, inlined, kernel, signed
from bayes_stream.features.hashing import SEED, Keys, hash_of, keys_for
from bayes_stream.features.packed import (
    BIN,
    COUNT,
    LONGEST_WORD,
    NUMBER,
    PAIR,
    TEXT,
    VECTOR,
    Packed,
)
from bayes_stream.features.vectors import MAX_WIDTH
from bayes_stream.features.words import character_roles, close_up, split_words

FEATURE = np.dtype(
    [
        ("hash", "u8"),
        ("value", "f8"),  # its count
        ("start", "u4"),  # of its spelling in `Bag.text`
        ("length", "u1"),
        # The rest is set when it is looked up in a model's table.
        ("frequent", "?"),  # whether learning it may make its word dense
        ("row", "i4"),  # until then a guess, or -1
        ("first_cell", "u4"),
    ],
    align=True,
)
# What one field holds: the features from `first` to `stop`, or else a number.
GROUP = np.dtype(
    [
        ("field", "i8"),
        ("kind", "i8"),
        ("number", "f8"),
        ("first", "u8"),
        ("middle", "u8"),  # see `Bag.order`
        ("stop", "u8"),
    ]
)
ALL_PAIRS = 1 << 40
OPENING = 300  # characters
_EMPTY = 0xFFFFFFFF
_BIN_SHIFT = 49  # keeps a double's sign, exponent and three bits: eight bins to each doubling


class Bag(NamedTuple):
    """Working space for one record at a time."""

    groups: Array
    features: Array
    order: Array  # a group's features, by index: the common ones up to its `middle`, then the rest
    text: Array
    edges: Array
    seen: Array  # a hash table of the record's features so far
    roles: Array
    vector: Array  # as it was given, and then as a model has whitened it
    seed: int


class _Bags(threading.local):
    size = 0
    bag: Bag


_bags = _Bags()


def bag_for(packed: Packed) -> Bag:
    """This thread's bag, large enough for any of the records."""
    if packed.largest >= _bags.size:
        size = packed.largest + min(packed.largest, 1 << 20) + 1024
        _bags.bag = Bag(
            groups=np.empty(2 * size, GROUP),
            features=np.empty(2 * size, FEATURE),
            order=np.empty(2 * size, np.uint32),
            text=np.empty(4 * size, np.uint8),
            edges=np.empty(2 * size, np.uint32),
            seen=np.empty(8 * size, np.uint32),
            roles=character_roles(),
            vector=np.empty((2, MAX_WIDTH), np.float32),
            seed=SEED,
        )
        _bags.size = size
    return _bags.bag


@inlined
def _add(bag: Bag, count: int, mask: int, start: int, end: int, keys: Keys, value: float) -> int:
    """Make `bag.text[start:end]` a feature, and return how many there now are.

    `mask` sizes the table that finds repeats. If it is zero, a repeat is a feature of its own.
    """
    length, features = min(end - start, LONGEST_WORD), bag.features
    new, hashed = features[np.uint64(count)], hash_of(bag.text, start, length, keys)
    new.hash, new.start, new.length, new.row = hashed, start, length, -1
    if not mask:
        new.value = value
        return count + 1
    # Whether a word is a repeat cannot be predicted, so nothing branches on that. It is written
    # to the next free place either way, and an empty slot is read as pointing there.
    new.value, slot = 0.0, hashed & np.uint64(mask)
    place = min(bag.seen[slot], np.uint32(count))
    while features[place].hash != hashed:
        slot = (slot + ONE) & np.uint64(mask)
        place = min(bag.seen[slot], np.uint32(count))
    features[place].value += value
    bag.seen[slot] = place
    return count + (place == count)


@inlined
def _add_words(bag: Bag, count: int, mask: int, words: int, keys: Keys) -> int:
    """Each word, and each two neighbouring letters of an unspaced script."""
    edges = bag.edges
    for word in range(words):
        start, end = signed(edges[2 * word]), signed(edges[2 * word + 1])
        count = _add(bag, count, mask, start, end, keys, 1.0)
        if edges[2 * word + 2] == end and word + 1 < words:
            count = _add(bag, count, mask, start, signed(edges[2 * word + 3]), keys, 1.0)
    return count


@inlined
def _add_pairs(bag: Bag, count: int, mask: int, words: int, keys: Keys) -> int:
    """Each two neighbouring words, or three letters of an unspaced script."""
    edges = bag.edges
    for word in range(words - 1):
        last = word + 1 + (edges[2 * word + 1] == edges[2 * word + 2])
        if last < words:
            start, end = signed(edges[2 * word]), signed(edges[2 * last + 1])
            count = _add(bag, count, mask, start, end, keys, 1.0)
    return count


@inlined
def close_group(bag: Bag, groups: int, field: int, kind: int, number: float, stop: int) -> int:
    """Give a field the features up to `stop`, and return how many groups there now are."""
    last = bag.groups[max(groups - 1, 0)]
    if not groups or last.field != field or last.kind != kind:
        group = bag.groups[groups]
        group.first = last.stop if groups else np.uint64(0)
        group.field, group.kind, group.number = field, kind, number
        groups += 1
    bag.groups[groups - 1].stop = stop
    return groups


@inlined
def _forget_seen(bag: Bag, size: int, parts: int) -> int:
    """Empty enough of the table of repeats for a record of so many bytes; return its mask."""
    mask = 15
    while mask < size * 3 // 2 + 4 * parts:
        mask += mask + 1
    for slot in range(mask + 1):
        bag.seen[slot] = _EMPTY
    return mask


@kernel
def fill_bag(
    bag: Bag, data: bytes, parts: Array, first: int, stop: int, pairs: int, distinct: bool
) -> int:
    """Put `parts[first:stop]` in the bag, with up to `pairs` word pairs for each text, and return
    the number of groups. If `distinct`, a word that comes again adds to its count."""
    if first == stop:
        return 0
    at = parts[first - 1].end if first else 0
    mask = _forget_seen(bag, parts[stop - 1].end - at, stop - first) if distinct else 0
    groups = count = size = signed(0)
    for part in parts[first:stop]:
        field, start, words = signed(part.field), size, signed(0)
        kind, keys = signed(TEXT if part.kind == COUNT else part.kind), keys_for(field, bag.seed)
        if part.kind == TEXT:
            words, size = split_words(data, at, part.end, bag.roles, bag.text, start, bag.edges)
            count = _add_words(bag, count, mask, words, keys)
        elif part.kind == VECTOR:
            target = bag.vector[0].view(np.uint8)
            for offset in range(np.uint64(part.end - at)):
                target[offset] = data[np.uint64(at) + offset]
        elif part.kind != NUMBER:
            for offset in range(part.end - at):
                bag.text[size + offset] = data[at + offset]
            size += part.end - at
            count = _add(bag, count, mask, start, size, keys, part.value)
        groups, at = close_group(bag, groups, field, kind, part.value, count), part.end
        if part.partner < 0 or part.kind == COUNT:
            continue
        keys = keys_for(part.partner, bag.seed)
        if part.kind == TEXT:
            paired, kind = min(words, pairs + 1), signed(PAIR)
            size = close_up(bag.text, signed(size), bag.edges, paired)
            count = _add_pairs(bag, count, mask, paired, keys)
        else:
            rough, kind = np.float64(part.value + 0.0).view(np.int64) >> _BIN_SHIFT, signed(BIN)
            bag.text[size], bag.text[size + 1] = rough & 0xFF, rough >> 8 & 0xFF
            size += 2
            count = _add(bag, count, mask, start, size, keys, 1.0)
        groups = close_group(bag, groups, part.partner, kind, 0.0, count)
    return groups


@inlined
def indices_in(groups: Array) -> range:
    """Of the features of groups that follow each other."""
    return range(groups[0].first, groups[-1].stop) if len(groups) else range(np.uint64(0))


def bag_of(packed: Packed, pairs: int = ALL_PAIRS) -> tuple[Bag, Array]:
    """This thread's bag with the distinct features of one packed record, and its groups."""
    bag = bag_for(packed)
    groups = fill_bag(bag, packed.data, packed.parts, 0, packed.ends[0], pairs, True)
    return bag, bag.groups[:groups]


def spellings(bag: Bag, groups: Array) -> list[str]:
    features = bag.features[: groups["stop"].max(initial=0)]
    starts, ends = features["start"].tolist(), (features["start"] + features["length"]).tolist()
    text = bag.text[: max(ends, default=0)].tobytes()
    return [text[start:end].decode(errors="ignore") for start, end in zip(starts, ends)]


def singly(bag: Bag, groups: Array) -> Iterator[tuple[Array, str]]:
    """Each feature or number as a group by itself, with its spelling."""
    spelt = spellings(bag, groups)
    for field, kind, number, first, _, stop in groups.tolist():
        if kind >= NUMBER:
            yield np.array([(field, kind, number, first, first, first)], GROUP), ""
        for index in range(first, stop):
            yield np.array([(field, kind, 0.0, index, index, index + 1)], GROUP), spelt[index]
