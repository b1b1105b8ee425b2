"""A bounded, even sample of the records learnt, from which AutoNB rehearses in mixed order.

A record is kept as the rows of its words in the table, with their weights. Each label draws a lot,
and its record is kept while that is under a threshold, which falls whenever the sample is full.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array, inlined, kernel, signed
from bayes_stream.features.bag import Bag, close_group, indices_in
from bayes_stream.features.hashing import hash_of, keys_for
from bayes_stream.features.packed import NUMBER, PAIR, VECTOR
from bayes_stream.instructions import mixed_product
from bayes_stream.models.naive_bayes.table.layout import Table
from bayes_stream.shelves import grow, roomy

ERRORS_KEPT = 4
RECORD = np.dtype(
    [
        ("stop", "i8"),  # where its items end
        ("fingerprint", "u8"),  # finds it again, if it is unlearnt
        ("weight", "f8"),  # as counted in the table; zero once it has been unlearnt
        ("lot", "f4"),
        ("label", "i4"),
        ("mistaken", "u2", (ERRORS_KEPT,)),  # the classes most in error at its last lesson
        ("errors", "f4", (ERRORS_KEPT,)),
    ]
)
_TALLY = np.dtype([("records", "i8"), ("items", "i8"), ("most", "i8"), ("threshold", "f8")])
ITEMS_PER_RECORD = 64  # the cap on items, as a multiple of the cap on records
_MOST_ITEMS = 400  # of one record; a bag has room for so many, whatever block it was made for
_MOST_IN_VECTORS = 6 << 20  # numbers
_KEPT_WHEN_FULL = 0.8
_SALT = 0x2545F4914F6CDD1D  # a seed of zero would hash most words alike
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03)


class Sample(NamedTuple):
    records: Array
    rows: Array  # an item is a word's row and weight, or else -1 - a field and its number
    values: Array  # NaN stands for the record's vector
    vectors: Array  # by record
    tally: Array


@inlined
def _draw(count: int, turn: int) -> float:
    """A number from 0 up to 1 that looks random, and is the same in every process."""
    mixed = mixed_product(mixed_product(count + 1, _ODD[0]) + np.uint64(turn), _ODD[1])
    return (mixed_product(mixed, _ODD[0]) >> np.uint64(40)) * 2.0**-24


@kernel
def lot_of(labels: int) -> float:
    """That of the label which follows so many."""
    return _draw(labels, signed(0))


@inlined
def rehearsals(sample: Sample) -> int:
    """For each label that may not teach. A short stream needs more, for its last class to be met,
    and long records, which take longer, need fewer."""
    tally = sample.tally[0]
    wanted = max(2, min(8, 16_384 // (tally.records + 1)))
    return max(1, min(wanted, wanted * ITEMS_PER_RECORD * tally.records // (tally.items + 1)))


@inlined
def pick(sample: Sample, labels: int, turn: int) -> int:
    """A record drawn at random, or -1."""
    index = int(_draw(labels, turn + 1) * sample.tally[0].records)
    return index if sample.tally[0].records and sample.records[index].weight else -1


@inlined
def copies(sample: Sample, index: int) -> tuple[int, int]:
    """A record with several labels is here once for each, and they share a lot."""
    first, stop, records = index, index + 1, sample.records
    while first and records[first - 1].lot == records[index].lot:
        first -= 1
    while stop < sample.tally[0].records and records[stop].lot == records[index].lot:
        stop += 1
    return first, stop


@inlined
def fingerprint(bag: Bag, groups: Array) -> np.uint64:
    """Of a record's words and numbers, in any order and any process."""
    total = np.uint64(0)
    for group in groups:
        number = np.float64(group.number).view(np.int64) if group.kind >= NUMBER else 0
        keys = keys_for(signed(group.field), signed(number ^ _SALT))
        total += hash_of(bag.text, signed(0), signed(0), keys)
        for feature in bag.features[
            group.first : group.first if group.kind == PAIR else group.stop
        ]:
            total += hash_of(bag.text, signed(feature.start), signed(feature.length), keys)
    return total


@inlined
def _size(groups: Array) -> int:
    return min(signed(len(indices_in(groups))) + len(groups), _MOST_ITEMS)


@inlined
def _most_items(most: int) -> int:
    return most * ITEMS_PER_RECORD + _MOST_ITEMS


@kernel
def is_full(sample: Sample, groups: Array, lot: float) -> bool:
    """Whether a record whose lot wins would take it past a cap."""
    tally = sample.tally[0]
    fits = tally.records < tally.most and tally.items + _size(groups) <= _most_items(tally.most)
    return lot < tally.threshold and not fits


@inlined
def has_room(sample: Sample, groups: Array, lot: float) -> bool:
    tally = sample.tally[0]
    fits = tally.records < len(sample.records) and tally.items + _size(groups) <= len(sample.rows)
    return fits or lot >= tally.threshold


@inlined
def make_room(shelf: int, sample: Sample, groups: Array) -> None:
    tally = sample.tally[0]
    if tally.records == len(sample.records):
        records = min(roomy(tally.records + 4), tally.most)
        grow(shelf, sample.records, (records,))
        grow(shelf, sample.vectors, (records, sample.vectors.shape[1]))
    if tally.items + _size(groups) > len(sample.rows):
        items = (min(roomy(tally.items + _size(groups)), _most_items(tally.most)),)
        grow(shelf, sample.rows, items)
        grow(shelf, sample.values, items)


@inlined
def keep(sample: Sample, bag: Bag, groups: Array, label: int, weight: float, lot: float) -> Any:
    """Add a record that has just been counted, or the start of a long one."""
    tally = sample.tally[0]
    record, at, end = sample.records[tally.records], tally.items, tally.items + _size(groups)
    for group in groups:
        if group.kind == VECTOR:
            sample.rows[at], sample.values[at], at = -1 - group.field, np.nan, at + 1
            for index in range(sample.vectors.shape[1]):
                sample.vectors[tally.records, index] = bag.vector[0, index]
    for group in groups:
        if group.kind == NUMBER and at < end:
            sample.rows[at], sample.values[at], at = -1 - group.field, group.number, at + 1
        for feature in bag.features[group.first : group.stop]:
            if feature.row >= 0 and at < end:
                sample.rows[at], sample.values[at], at = feature.row, feature.value, at + 1
    record.stop, record.label, record.weight, record.lot = at, label, weight, lot
    tally.records, tally.items = tally.records + 1, at
    return record


@inlined
def recall(sample: Sample, index: int, table: Table, bag: Bag) -> int:
    """Put a record in the bag, weighed, and return the number of groups."""
    groups = count = signed(0)
    for at in range(sample.records[index - 1].stop if index else 0, sample.records[index].stop):
        row, value = signed(sample.rows[at]), sample.values[at]
        if row < 0:
            kind = signed(NUMBER if value == value else VECTOR)
            for number in range(sample.vectors.shape[1] * (kind == VECTOR)):
                bag.vector[0, number] = sample.vectors[index, number]
            groups = close_group(bag, groups, -1 - row, kind, value, count)
            continue
        word, feature, count = table.words[row], bag.features[count], count + 1
        feature.hash, feature.value, feature.row = word.hash, value, row
        groups = close_group(bag, groups, signed(word.field), signed(word.kind), 0.0, count)
    return groups


@inlined
def discard(sample: Sample, label: int, fingerprint: np.uint64) -> None:
    """Blank the newest copy of a record, if it is here."""
    for index in range(sample.tally[0].records - 1, -1, -1):
        record = sample.records[index]
        if record.fingerprint == fingerprint and record.label == label and record.weight:
            record.weight = 0.0
            for at in range(sample.records[index - 1].stop if index else 0, record.stop):
                sample.rows[at], sample.values[at] = 0, 0.0
            for at in range(sample.vectors.shape[1]):
                sample.vectors[index, at] = 0.0
            return


def new_sample(most: int) -> Sample:
    tally = np.array([(0, 0, most, 1.0 if most else 0.0)], _TALLY)
    return Sample(
        np.zeros(0, RECORD), np.zeros(0, np.int32), np.zeros(0), np.zeros((0, 0), "f4"), tally
    )


def records_of(sample: Sample) -> Array:
    return sample.records[: sample.tally["records"][0]]


def with_vectors(sample: Sample, width: int) -> Sample:
    """From now on, which leaves room for fewer records."""
    most = min(sample.tally["most"][0], _MOST_IN_VECTORS // width)
    sample.tally["most"] = most
    return sample._replace(vectors=padded(sample.vectors, len(sample.records), width))


def _filled(sample: Sample, records: Array, rows: Array, values: Array, vectors: Array) -> Sample:
    sample.tally[["records", "items"]] = (len(records), len(rows))
    return Sample(records, rows, values, vectors, sample.tally)


def only(sample: Sample, kept: Any, new_rows: Array | None = None) -> Sample:
    """Some of the records. `new_rows` says where the table's words have gone; -1 is nowhere."""
    records, items = records_of(sample), sample.tally["items"][0]
    rows, values = sample.rows[:items], sample.values[:items]
    kept = kept & (records["weight"] > 0)
    staying = np.repeat(kept, np.diff(records["stop"], prepend=0))
    if new_rows is not None:
        moved = np.append(new_rows, -1)[rows.clip(0)]
        staying, rows = staying & ((rows < 0) | (moved >= 0)), np.where(rows < 0, rows, moved)
    records, vectors = records[kept], sample.vectors[: len(records)][kept]
    records["stop"] = np.append(0, np.cumsum(staying))[records["stop"]]
    return _filled(sample, records, rows[staying].astype(np.int32), values[staying], vectors)


def in_first_order(sample: Sample) -> Sample:
    """With each record that was unlearnt and then learnt again back in its old place."""
    records = records_of(sample)
    places, blanks = np.arange(len(records)), np.flatnonzero(records["weight"] == 0)
    vacant = dict(zip(records["fingerprint"][blanks[::-1]].tolist(), blanks[::-1].tolist()))
    moved: dict[tuple[int, float], int] = {}  # by lot too, which a record's copies share
    again = np.isin(records["fingerprint"], records["fingerprint"][blanks]) & (
        records["weight"] > 0
    )
    for index in np.flatnonzero(again)[::-1].tolist():
        fingerprint, _ = which = records[["fingerprint", "lot"]][index].item()
        if which not in moved:
            moved[which] = vacant.pop(fingerprint, index)
        places[index] = min(moved[which], index)
    sizes, order = np.diff(records["stop"], prepend=0), places.argsort(kind="stable")
    items, records = places.repeat(sizes).argsort(kind="stable"), records[order]
    records["stop"] = sizes[order].cumsum()
    contents = sample.rows[items], sample.values[items], sample.vectors[order]
    return only(_filled(sample, records, *contents), np.True_)


def thinned(sample: Sample, groups: Array, lot: float) -> Sample:
    """As far as one more record needs, whose lot may then no longer win."""
    while is_full(sample, groups, lot):
        sample.tally["threshold"] *= _KEPT_WHEN_FULL
        sample = only(sample, records_of(sample)["lot"] < sample.tally["threshold"])
    return sample


def export(sample: Sample) -> dict[str, Any]:
    _, items, _, threshold = sample.tally[0].tolist()
    records = {name: records_of(sample)[name].copy() for name in RECORD.names or ()}
    contents = {"rows": sample.rows[:items], "values": sample.values[:items]}
    contents["vectors"] = sample.vectors[: len(records["stop"])]
    return {"records": records, "threshold": threshold} | contents


def restore(empty: Sample, state: Mapping[str, Any]) -> Sample:
    records = np.zeros(len(state["records"]["stop"]), RECORD)
    for name, column in state["records"].items():
        records[name] = column
    empty.tally["threshold"] = state["threshold"]
    contents = (state[name].copy() for name in ("rows", "values", "vectors"))
    return _filled(empty, records, *contents)
