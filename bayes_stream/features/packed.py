"""Records as the flat arrays that kernels read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.words import SPARE, all_folded, folded

# Kinds of field. PAIR and BIN are the partners of TEXT and NUMBER: word pairs, and a number's
# rough size. A COUNT is one word of the text field, given with its count.
# A model has one VECTOR at most, whose field is named for its width.
TEXT, PAIR, CATEGORY, BIN, NUMBER, COUNT, VECTOR = range(7)
LONGEST_WORD = 128  # bytes
PART = np.dtype(
    [("end", "i8"), ("value", "f8"), ("kind", "i4"), ("field", "i4"), ("partner", "i8")]
)
NO_PARTNER = -1


class Packed(NamedTuple):
    """Records as parts, one for each value. A part is spelt in `data`, up to its `end`."""

    data: bytes
    parts: Array
    ends: Any  # of each record, in parts
    largest: int  # bounds any one record's bytes plus parts


def pack_texts(texts: Sequence[str], field: int, partner: int) -> Packed:
    if len(texts) == 1:  # NumPy's fixed costs would be most of a single record's
        data = folded(texts[0])
        part = np.array([(len(data), 1.0, TEXT, field, partner)], PART)
        return Packed(data + SPARE, part, (1,), len(data) + 1)
    parts = np.array([(0, 1.0, TEXT, field, partner)], PART).repeat(len(texts))
    data, parts["end"] = all_folded(texts)
    longest = np.diff(parts["end"], prepend=0).max()
    return Packed(data, parts, np.arange(1, len(texts) + 1), int(longest) + 1)


def joined(packs: Sequence[Packed]) -> Packed:
    if len(packs) == 1:
        return packs[0]
    spellings, ends, counts = [pack.data[: -len(SPARE)] for pack in packs], list[int](), [0]
    for pack in packs:
        ends += [counts[-1] + end for end in pack.ends]
        counts.append(counts[-1] + len(pack.parts))
    parts = np.frombuffer(bytearray().join([pack.parts.tobytes() for pack in packs]), PART)
    parts["end"] += np.cumsum([0, *map(len, spellings)])[:-1].repeat(np.diff(counts))
    largest = max((pack.largest for pack in packs), default=0)
    return Packed(b"".join([*spellings, SPARE]), parts, ends, largest)
