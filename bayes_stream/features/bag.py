"""One packed record to its bag of distinct features."""

import secrets
import threading
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, inlined, kernel, signed
from bayes_stream.features.fields import (
    BIN,
    LONGEST_WORD,
    NUMBER,
    PAIR,
    TEXT,
    TEXT_FIELD,
    Field,
    Fields,
    Packed,
)
from bayes_stream.features.words import character_roles, close_up, split_words
from bayes_stream.instructions import folded_product, load_eight

FEATURE = np.dtype(
    [
        ("hash", "u8"),
        ("value", "f8"),  # a count, or a NUMBER's value
        ("start", "u4"),  # of its spelling in `Bag.text`
        ("length", "u1"),
        ("kind", "u1"),
        ("field", "u2"),
        ("row", "i4"),  # in a model's table, once looked up
        ("known", "?"),  # whether that row takes part in predictions
    ],
    align=True,
)
ALL_PAIRS = 1 << 40
# Hashes are never stored, so each process can draw a seed that no crafted text can aim at.
SEED = secrets.randbits(62)
HASHED_AT_ONCE = 16  # bytes; so many must follow the start of any spelling
_EMPTY = 0xFFFFFFFF
_ODD = np.uint64(0x9E3779B97F4A7C15)
# By a spelling's length: 0xFF, which UTF-8 never uses, in each byte that lies beyond it.
_BEYOND = np.triu(np.full((HASHED_AT_ONCE + 1, HASHED_AT_ONCE), 0xFF, np.uint8)).view(np.uint64)
_BIN_SHIFT = 49  # keeps a double's sign, exponent and three bits: eight bins to each doubling


class Bag(NamedTuple):
    """Working space for one record at a time."""

    features: Array
    text: Array
    edges: Array
    seen: Array  # a hash table of the record's features so far
    roles: Array
    seed: int


class _Bags(threading.local):
    size = 0
    bag: Bag


_bags = _Bags()


def bag_for(packed: Packed) -> Bag:
    """This thread's bag, large enough for any of the records."""
    if packed.largest >= _bags.size:
        size = packed.largest + min(packed.largest, 1 << 20) + 1024
        features, text = np.empty(2 * size, FEATURE), np.empty(4 * size, np.uint8)
        edges, seen = np.empty(2 * size, np.uint32), np.empty(8 * size, np.uint32)
        _bags.bag, _bags.size = Bag(features, text, edges, seen, character_roles(), SEED), size
    return _bags.bag


@inlined
def keys_for(field: int, seed: int) -> tuple[np.uint64, np.uint64]:
    """The two random numbers under which a field's spellings are hashed."""
    first = folded_product(seed + field, _ODD)
    return first, folded_product(first, _ODD)


@inlined
def hash_of(text: Array, start: int, length: int, keys: tuple[np.uint64, np.uint64]) -> np.uint64:
    key, state = keys
    while True:
        beyond = _BEYOND[np.uint64(min(length, HASHED_AT_ONCE))]
        low, high = load_eight(text, start) | beyond[0], load_eight(text, start + 8) | beyond[1]
        state = folded_product(low ^ key, high ^ state)
        if length <= HASHED_AT_ONCE:
            return state
        start, length = start + HASHED_AT_ONCE, length - HASHED_AT_ONCE


@inlined
def _add(
    bag: Bag, count: int, mask: int, start: int, end: int, kind: int, field: int, value: float
) -> int:
    """Count `bag.text[start:end]` as a feature, and return how many distinct ones there are."""
    length = min(end - start, LONGEST_WORD)
    hashed = hash_of(bag.text, start, length, keys_for(field, bag.seed))
    slot, features = hashed & np.uint64(mask), bag.features
    # Whether a word is a repeat cannot be predicted, so nothing branches on that. It is written
    # to the next free place either way, and an empty slot is read as pointing there.
    new = features[np.uint64(count)]
    new.hash, new.value = hashed, 0.0
    new.start, new.length, new.kind, new.field = start, length, kind, field
    place = min(bag.seen[slot], np.uint32(count))
    while features[place].hash != hashed:
        slot = (slot + np.uint64(1)) & np.uint64(mask)
        place = min(bag.seen[slot], np.uint32(count))
    features[place].value += value
    bag.seen[slot] = place
    return count + (place == count)


@inlined
def _add_words(bag: Bag, count: int, mask: int, words: int, field: int) -> int:
    """Each word, and each two neighbouring letters of an unspaced script."""
    edges, kind = bag.edges, signed(TEXT)
    for word in range(words):
        start, end = signed(edges[2 * word]), signed(edges[2 * word + 1])
        count = _add(bag, count, mask, start, end, kind, field, 1.0)
        if edges[2 * word + 2] == end and word + 1 < words:
            count = _add(bag, count, mask, start, signed(edges[2 * word + 3]), kind, field, 1.0)
    return count


@inlined
def _add_pairs(bag: Bag, count: int, mask: int, words: int, field: int) -> int:
    """Each two neighbouring words, or three letters of an unspaced script."""
    edges, kind = bag.edges, signed(PAIR)
    for word in range(words - 1):
        last = word + 1 + (edges[2 * word + 1] == edges[2 * word + 2])
        if last < words:
            start, end = signed(edges[2 * word]), signed(edges[2 * last + 1])
            count = _add(bag, count, mask, start, end, kind, field, 1.0)
    return count


@kernel
def fill_bag(bag: Bag, data: bytes, parts: Array, first: int, stop: int, pairs: int) -> int:
    """Put the features of `parts[first:stop]` in the bag, with up to `pairs` word pairs for each
    text, and return their count."""
    if first == stop:
        return 0
    at = parts[first - 1].end if first else 0
    mask = 15
    while mask < (parts[stop - 1].end - at) * 3 // 2 + 4 * (stop - first):
        mask += mask + 1
    for slot in range(mask + 1):
        bag.seen[slot] = _EMPTY
    count = size = signed(0)
    for part in parts[first:stop]:
        field, start = signed(part.field), size
        if part.kind == TEXT:
            words, size = split_words(data, at, part.end, bag.roles, bag.text, start, bag.edges)
            count = _add_words(bag, count, mask, words, field)
            if part.partner >= 0:
                paired = min(words, pairs + 1)
                size = close_up(bag.text, signed(size), bag.edges, paired)
                count = _add_pairs(bag, count, mask, paired, part.partner)
        else:
            for offset in range(part.end - at):
                bag.text[size + offset] = data[at + offset]
            size += part.end - at
            kind = signed(part.kind if part.kind <= NUMBER else TEXT)
            count = _add(bag, count, mask, start, size, kind, field, part.value)
            if part.kind == NUMBER and part.partner >= 0:
                rough = np.float64(part.value + 0.0).view(np.int64) >> _BIN_SHIFT
                bag.text[size], bag.text[size + 1] = rough & 0xFF, rough >> 8 & 0xFF
                size += 2
                count = _add(bag, count, mask, start, size, signed(BIN), part.partner, 1.0)
        at = part.end
    return count


@inlined
def ends_field(features: Array, index: int) -> bool:
    return index + 1 == len(features) or features[index + 1].field != features[index].field


def features_of(packed: Packed, pairs: int = ALL_PAIRS) -> tuple[Array, list[str]]:
    """The features of one packed record, and their spellings."""
    bag = bag_for(packed)
    features = bag.features[: fill_bag(bag, packed.data, packed.parts, 0, packed.ends[0], pairs)]
    starts, ends = features["start"].tolist(), (features["start"] + features["length"]).tolist()
    text = bag.text[: max(ends, default=0)].tobytes()
    spelt = [text[start:end].decode(errors="ignore") for start, end in zip(starts, ends)]
    return features.copy(), spelt


def tokenize(text: str, pairs: bool = False) -> dict[str, int]:
    """The words that the models see in a text, with their counts.

    >>> tokenize("Café, CAFÉ! 東京")
    {'café': 2, '東': 1, '東京': 1, '京': 1}
    """
    fields = Fields({}, {TEXT: TEXT} if pairs else {}, [Field(TEXT_FIELD, TEXT)])
    features, spelt = features_of(fields.pack([text], [False]))
    return dict(zip(spelt, features["value"].astype(int).tolist()))
