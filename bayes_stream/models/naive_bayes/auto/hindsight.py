"""Taking the lessons again, once many labels have been corrected.

Unlearning puts the counts right, but not what the weights, the confidence and the errors took from
wrong labels. So new evidence learns the sample as it now stands, and those are taken from it.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.fields import Field
from bayes_stream.features.packed import COUNT, NO_PARTNER, NUMBER, PART, TEXT, VECTOR, Packed
from bayes_stream.features.words import SPARE
from bayes_stream.models.naive_bayes.auto import meaning, sample
from bayes_stream.models.naive_bayes.auto.evidence import AutoEvidence
from bayes_stream.models.naive_bayes.steps import STEP, PackedSteps, mark_parts
from bayes_stream.models.naive_bayes.table import upkeep

_FEWEST, _RECORDS_FOR_EACH = 10, 200  # corrections; the second bounds their cost
# The shares of all labels that the sample must have, to speak for the weights, and for the errors
_FOR_WEIGHTS, _FOR_ERRORS = 0.25, 0.8
_NAME = np.dtype("<u4")  # of a word in the new evidence: its row in the old


def is_due(evidence: AutoEvidence, unlearnt: int) -> bool:
    if unlearnt < _FEWEST:
        return False
    return unlearnt * _RECORDS_FOR_EACH >= evidence.sample.tally["records"][0]


def _packed(evidence: AutoEvidence, kept: sample.Sample) -> Packed:
    """Each field of a record ends with a word of its own, which stands for those that were never
    counted, so that the others keep their weights."""
    words, stops = upkeep.words_of(evidence.table), kept.records["stop"]
    is_number, rows = kept.rows < 0, kept.rows.clip(0)
    word = {name: evidence.table.words[name][rows] for name in ("field", "kind", "used")}
    fields = np.where(is_number, -1 - kept.rows, word["field"])
    values = kept.values * (is_number | word["used"])
    ends = np.union1d(np.flatnonzero(np.diff(fields)) + 1, stops[stops > 0])
    squares = np.add.reduceat(values**2, np.append(0, ends[:-1]))
    parts = np.zeros(len(fields), PART)
    parts["field"], parts["partner"] = fields, NO_PARTNER
    parts["kind"] = np.where(is_number, NUMBER, np.where(word["kind"] == TEXT, COUNT, word["kind"]))
    parts["value"] = np.where(is_number, values, np.expm1(values.clip(0, 1)))
    parts["kind"][np.isnan(values)] = VECTOR
    lacking = (squares < 0.99) & ~is_number[ends - 1]
    ends, rest = ends[lacking], parts[ends[lacking] - 1]
    rest["value"] = np.expm1(np.sqrt(1 - squares[lacking]))
    names = np.insert(kept.rows.astype(_NAME), ends, len(words) + np.arange(len(ends)))
    parts, stops = np.insert(parts, ends, rest), stops + ends.searchsorted(stops, "right")
    is_word, is_vector = ~np.isin(parts["kind"], (NUMBER, VECTOR)), parts["kind"] == VECTOR
    vectors = kept.vectors[stops.searchsorted(np.flatnonzero(is_vector), "right")]
    parts["value"][is_vector] = vectors[:, :1].ravel()
    sizes = is_word + is_vector * vectors.shape[1]
    parts["end"], data = _NAME.itemsize * sizes.cumsum(), np.empty(sizes.sum(), _NAME)
    data[is_word.repeat(sizes)] = names[is_word]
    data[is_vector.repeat(sizes)] = vectors.view(_NAME).ravel()
    largest = (_NAME.itemsize + 1) * (int(np.diff(stops, prepend=0).max()) + vectors.shape[1])
    return Packed(data.tobytes() + SPARE, parts, stops, largest)


def _take_errors(evidence: AutoEvidence, again: AutoEvidence) -> None:
    table, words = evidence.table, upkeep.words_of(evidence.table)
    theirs, cells = upkeep.words_of(again.table), upkeep.all_cells(again.table)
    rows: Array = again.table.spellings[: _NAME.itemsize * len(theirs)].view(_NAME)
    words["surprise"] = table.extras[:] = 0
    words["surprise"][rows[rows < len(words)]] = theirs["surprise"][rows < len(words)]
    cells = cells._replace(rows=rows[cells.rows].astype(np.int64), counts=0 * cells.counts)
    evidence.table = upkeep.insert_cells(
        table, cells.where((cells.rows < len(words)) & (cells.extras != 0))
    )
    for ours, new in zip(evidence.sums, again.sums):
        ours[:] = new
    evidence.meaning.whitened[:, meaning.ERRORS] = again.meaning.whitened[:, meaning.ERRORS]
    evidence.meaning.sizes[:, meaning.SURPRISE] = again.meaning.sizes[:, meaning.SURPRISE]


def reconsider(
    evidence: AutoEvidence, fields: Sequence[Field], classes: Sequence[Hashable]
) -> None:
    evidence.sample = kept = sample.in_first_order(evidence.sample)
    share = len(kept.records) / max(evidence.mix.labels.sum(), 1)
    if share < _FOR_WEIGHTS or not len(kept.rows):
        return
    steps, packed = np.zeros(len(kept.records), STEP), _packed(evidence, kept)
    steps["label"], steps["weight"] = kept.records["label"], kept.records["weight"]
    firsts = np.flatnonzero(np.diff(kept.records["lot"], prepend=-1))
    steps["repeats"] = np.arange(len(steps)) - firsts.repeat(np.diff(firsts, append=len(steps)))
    mark_parts(steps, packed.ends)
    known = fields[: len(evidence.table.sizes)], classes[: len(evidence.table.class_weights)]
    (again := evidence.fresh(plain=True)).widen(*known)
    again.run(PackedSteps(packed, steps, *known), 0, len(steps), np.zeros((0, 0)))
    evidence.blend = evidence.weights.restored(again.weights.export(again.blend))
    for ours, new in zip(evidence.confidence, again.confidence):
        ours[:] = new
    if share >= _FOR_ERRORS:
        _take_errors(evidence, again)
        taught = sample.records_of(again.sample)
        for name in "mistaken", "errors":
            evidence.sample.records[name] = taught[name] if len(taught) == len(steps) else 0
