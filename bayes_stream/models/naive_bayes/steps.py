"""What a kernel is to do with each of some packed records."""

import struct
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.fields import Field
from bayes_stream.features.packed import NO_PARTNER, Packed, joined, pack_texts
from bayes_stream.models.base import Turns

STEP = np.dtype(
    [
        ("first", "i8"),  # of the record's parts
        ("end", "i8"),
        ("label", "i8"),
        ("weight", "f8"),  # 0 to predict only, and negative to unlearn
        ("repeats", "i4"),  # the labels that the same record has just had; then it is only counted
        # If it has been read ahead: where it lies, its groups, and the bytes that spell its words.
        ("ready_at", "i8"),
        ("groups", "i4"),
        ("spelt", "i4"),
        # The rest is output.
        ("taught", "?"),  # whether it gave a lesson, in a stream that is mostly mixed
        ("words", "i4"),  # distinct ones and categories, with any pairs
        ("unseen", "f8"),  # the share of the record's words that were new
        ("novelty", "f8"),  # the chance that it is of no class seen so far
    ],
    align=True,
)
_pack_step = struct.Struct(f"=qqqd{STEP.itemsize - 32}x").pack


class PackedSteps(NamedTuple):
    packed: Packed
    steps: Array
    fields: Sequence[Field]  # all that the model will have by the end of the block
    classes: Sequence[Hashable]
    ready: Array = np.zeros(0, np.uint8)  # the records that have been read ahead


def one_step(parts: int, label: int, weight: float) -> Array:
    return np.frombuffer(bytearray(_pack_step(0, parts, label, weight)), STEP)


def mark_parts(steps: Array, ends: Any) -> None:
    steps["end"] = ends
    steps["first"][1:] = steps["end"][:-1]


def together(turns: Turns, parts: list[tuple[range, Any]], only_texts: bool) -> PackedSteps:
    """The steps of many models in one block. A record that none of `parts` has is left out.

    Each has some rows, their labels' columns, and the records packed or the place of their text.
    """
    rows = np.fromiter(chain.from_iterable(rows for rows, _ in parts), np.int64)
    accepted = np.zeros(len(rows), STEP)
    accepted["label"] = np.fromiter(chain.from_iterable(part[0] for _, part in parts), np.int64)
    accepted["weight"] = np.array(turns.weights)[rows]
    if only_texts and parts:
        places = np.array([place or (-1, NO_PARTNER) for _, (_, place) in parts])
        fields, partners = places.repeat([len(rows) for rows, _ in parts], axis=0).T
        texts = turns.xs if len(rows) == len(turns.xs) else [turns.xs[at] for at in rows.tolist()]
        packed = pack_texts(texts, 0, 0)
        packed.parts["field"], packed.parts["partner"] = fields, partners
        mark_parts(accepted, packed.ends)
        accepted["first"] += fields < 0  # a model that has learnt no text reads none
    else:
        packed = joined([packed for _, (_, packed) in parts])
        mark_parts(accepted, packed.ends)
    steps = np.zeros(len(turns.xs), STEP)
    steps[rows] = accepted
    return PackedSteps(packed, steps, (), ())
