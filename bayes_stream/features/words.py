"""Finding the words of a text in any script."""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np

from bayes_stream.compiled import ONE, Array, inlined, kernel, signed
from bayes_stream.instructions import (
    VECTOR,
    bytes_between,
    copy_in_lower_case,
    count_bits,
    lowest_bit,
)

# What a character does. A SYMBOL (an emoji, say) is a word by itself. So is an UNSPACED letter,
# of a script that does not show where words end.
GAP, LETTER, UNSPACED, SYMBOL, MARK, INVISIBLE = range(6)
SPARE = bytes(VECTOR)  # follows the texts that kernels are given, which they read by the vector
# Stored words were cut by this revision. Any change to them needs a new one, and a migration.
REVISION = 2

_SPACE = ord(" ")
_ALL_BITS = ~np.uint64(0)
_ROLE_BY_CATEGORY = {
    **dict.fromkeys(("Lu", "Ll", "Lt", "Lm", "Lo", "Nd", "Nl", "No", "Pc"), LETTER),
    **dict.fromkeys(("Mn", "Mc", "Me"), MARK),
    "So": SYMBOL,
    "Cf": INVISIBLE,
}
_UNSPACED_SCRIPTS = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x1AAF),  # the Tai scripts
    (0x3005, 0x312F),  # kana, Bopomofo
    (0x31F0, 0x9FFF),  # Han
    (0xA000, 0xA48F),  # Yi
    (0xF900, 0xFAFF),  # Han, compatibility forms
)
_FIRST_RARE_HAN, _END_OF_HAN = 0x20000, 0x40000


@functools.cache
def character_roles() -> Array:
    """The role of each code point. The last entry stands for all higher ones."""
    characters = np.arange(_FIRST_RARE_HAN, dtype="<u4").tobytes().decode("utf-32-le", "replace")
    roles = np.full(_END_OF_HAN + 1, UNSPACED, np.uint8)
    categories = map(unicodedata.category, characters)
    roles[:_FIRST_RARE_HAN] = [_ROLE_BY_CATEGORY.get(category, GAP) for category in categories]
    for first, last in _UNSPACED_SCRIPTS:
        script = roles[first : last + 1]
        script[script == LETTER] = UNSPACED
    roles[0xFE00:0xFE10] = roles[_END_OF_HAN] = INVISIBLE  # variation selectors and tags
    roles[[0x200B, 0xFFFD]] = GAP  # zero-width space, and the sign of a lost character
    return roles


def folded(text: str) -> bytes:
    """UTF-8 in which equivalent spellings are equal. ASCII case is left to `split_words`."""
    if text.isascii():
        return text.encode()
    lower = unicodedata.normalize("NFKC", text).casefold()
    return lower.replace("i\u0307", "i").encode(errors="replace")  # İ folds to i with a second dot


# Whether folding leaves a Latin letter or a punctuation mark as it is, whatever is beside it.
_SETTLED = np.zeros(0x2070, bool)
for _point in *range(0xA0, 0x250), *range(0x2000, len(_SETTLED)):
    _SETTLED[_point] = folded(chr(_point)) == chr(_point).encode()


@inlined
def _decode(data: bytes, at: int) -> tuple[int, int]:
    """The code point at a place in valid UTF-8, and its length in bytes."""
    first = signed(data[at])
    if first < 0x80:
        return first, 1
    length = 2 + (first >= 0xE0) + (first >= 0xF0)
    point = first & (0x7F >> length)
    for following in range(1, length):
        point = point << 6 | data[at + following] & 0x3F
    return point, length


@inlined
def _ascii_in_vector(data: bytes, at: int) -> int:
    """How many bytes in a row are ASCII, up to a vector of them."""
    return lowest_bit(bytes_between(data, at, 0x80, 0xFF))


@inlined
def _end_of_ascii(data: bytes, at: int, stop: int) -> int:
    while at < stop and _ascii_in_vector(data, at) == VECTOR:
        at += VECTOR
    return min(at + _ascii_in_vector(data, at), stop) if at < stop else stop


@kernel
def _mark_foldable(data: bytes, ends: Array, foldable: Array) -> None:
    at = signed(0)
    for index, stop in enumerate(ends):
        at = _end_of_ascii(data, at, stop)
        while at < stop:
            point, length = _decode(data, at)
            foldable[index] = point >= len(_SETTLED) or not _SETTLED[point]
            at = stop if foldable[index] else _end_of_ascii(data, at + length, stop)


def _joined(texts: list[bytes]) -> tuple[bytes, Array]:
    return b"".join([*texts, SPARE]), np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()


def all_folded(texts: Sequence[str]) -> tuple[bytes, Array]:
    """The texts, `folded` and joined with `SPARE` after them, and where each ends.

    Most Latin text has no more beyond ASCII than curly quotes and small accented letters, which
    folding leaves alone. Finding that out is ten times as quick as folding.
    """
    try:
        encoded = list(map(str.encode, texts))
    except UnicodeEncodeError:  # a lone surrogate
        return _joined(list(map(folded, texts)))
    data, ends = _joined(encoded)
    _mark_foldable(data, ends, foldable := np.zeros(len(texts), bool))
    for index in np.flatnonzero(foldable).tolist():
        encoded[index] = folded(texts[index])
    return _joined(encoded) if foldable.any() else (data, ends)


@inlined
def _ascii_letters(data: bytes, at: int) -> np.uint64:
    """A mask of the bytes in a vector that are letters, digits or underscores."""
    letters = bytes_between(data, at, 0x41, 0x5A) | bytes_between(data, at, 0x61, 0x7A)
    return letters | bytes_between(data, at, 0x30, 0x39) | bytes_between(data, at, 0x5F, 0x5F)


@inlined
def _append_edges(flips: np.uint64, offset: int, edges: Array, count: int) -> int:
    """Append the place of each set bit. Eight go at a time, so that few branches are missed."""
    end = count + count_bits(flips)
    for first in range(count, end, 8):
        for edge in range(8):
            edges[np.uint64(first + edge)] = offset + lowest_bit(flips)
            flips &= flips - ONE
    return end


@inlined
def split_words(
    data: bytes, at: int, stop: int, roles: Array, text: Array, size: int, edges: Array
) -> tuple[int, int]:
    """Append the words of `data[at:stop]` to `text[:size]`; return their count and the new size.

    Word k is `text[edges[2k]:edges[2k + 1]]`. Only unspaced letters have nothing between them.
    """
    edge, inside = signed(0), signed(GAP)
    while at < stop:
        if data[np.uint64(at)] < 0x80 and inside <= LETTER:
            length, letters = min(_ascii_in_vector(data, at), stop - at), _ascii_letters(data, at)
            flips = letters ^ (letters << ONE | np.uint64(inside))
            edge = _append_edges(flips & _ALL_BITS >> np.uint64(VECTOR - length), size, edges, edge)
            copy_in_lower_case(data, at, text, size)
            inside = signed(letters >> np.uint64(length - 1) & ONE)
            at, size = at + length, size + length
            continue
        point, length = _decode(data, at)
        role = roles[min(point, _END_OF_HAN)]
        if inside != GAP and role < MARK and not role == inside == LETTER:
            edges[edge], text[size] = size, _SPACE
            edge += 1
            size += not role == inside == UNSPACED
            inside = GAP
        if inside == GAP and point < 0x80:
            continue
        if inside == GAP and GAP < role < MARK:
            edges[edge], inside = size, role
            edge += 1
        if inside != GAP and role != INVISIBLE:
            for offset in range(length):
                text[size + offset] = data[at + offset]
            size += length
        at += length
    edges[edge] = size
    return (edge + 1) // 2, size


@inlined
def close_up(text: Array, size: int, edges: Array, words: int) -> int:
    """Append the first words again with single spaces, so that any run of them is a slice.

    Their edges move to the copy. Returns the new size.
    """
    previous_end = edges[0]
    for word in range(words):
        start, end = signed(edges[2 * word]), signed(edges[2 * word + 1])
        text[size] = _SPACE
        size += start != previous_end
        for offset in range(0, end - start, VECTOR):
            copy_in_lower_case(text, start + offset, text, size + offset)
        edges[2 * word], edges[2 * word + 1] = size, size + end - start
        size, previous_end = size + end - start, end
    return size
