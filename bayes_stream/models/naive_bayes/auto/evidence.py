"""The evidence of AutoNB: what Python does for its kernel, and how it is stored."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.bag import Bag, bag_for
from bayes_stream.features.fields import Field
from bayes_stream.formats.state import from_named, named
from bayes_stream.models.naive_bayes.auto import confidence, kernel, learnt, mixing, sample
from bayes_stream.models.naive_bayes.auto.blend import MAX_SCORES
from bayes_stream.models.naive_bayes.auto.confidence import SHAPES, Confidence
from bayes_stream.models.naive_bayes.auto.mixing import Mix
from bayes_stream.models.naive_bayes.auto.scores import Sums, fill_scores, weigh
from bayes_stream.models.naive_bayes.auto.weights import Weights
from bayes_stream.models.naive_bayes.evidence import Counting, Evidence
from bayes_stream.models.naive_bayes.steps import PackedSteps
from bayes_stream.models.naive_bayes.table.lookup import look_up
from bayes_stream.shelves import Shelved


class AutoEvidence(Evidence):
    pairs = kernel.PAIRS_READ
    sums, places, blend, confidence, mix, sample = (Shelved() for _ in range(6))

    def __init__(self, counting: Counting, time_series: bool, sample_size: int) -> None:
        self._settings, self.weights = (time_series, sample_size), Weights(time_series)
        weighing = self.weights.places, self.weights.filled()
        super().__init__(
            counting, learnt.nothing_learnt(counting.new_table(), *weighing, sample_size)
        )

    def fresh(self, plain: bool = False) -> AutoEvidence:
        """If `plain`, it uses every word."""
        counting = Counting(None, self.counting.max_words, None, [], None)
        return AutoEvidence(counting if plain else self.counting, *self._settings)

    @property
    def is_doubted(self) -> bool:
        """Whether the last labels have not fitted its forecasts."""
        return bool(self.mix.tally["doubted"][0])

    def take_turns(
        self, turns: Array, block: PackedSteps, posteriors: Array, wary: bool, prepared: int = -1
    ) -> None:
        classes = max(len(block.classes), posteriors.shape[1])
        space, packed = np.empty((MAX_SCORES + SHAPES) * classes), block.packed
        records = bag_for(packed), packed.data, packed.parts, block.steps
        kernel.predict_and_learn(turns, space, wary, *records, prepared, posteriors)

    def scores(self, bag: Bag, groups: Array, choices: Sequence[Array]) -> Array:
        weigh(bag, groups)
        rows = np.empty((len(self.weights.names), len(self.table.class_weights)))
        totals, weights = (
            np.empty((len(choices), rows.shape[1])),
            self.weights.of_fields(self.blend),
        )
        for chosen, total in zip(choices, totals):
            look_up(self.table, bag, chosen, True)
            fill_scores(self.table, self.moments, self.sums, self.places, bag, chosen, rows)
            total[:] = weights @ rows
        return totals

    def _about_to_learn(self, groups: Array) -> None:
        lot = sample.lot_of(int(self.table.tally["labels"][0]))
        self.sample = sample.thinned(self.sample, groups, lot)

    def _pad(self, fields: int, classes: int) -> None:
        learnt.widen(self.shelf.address, fields, classes)

    def _widened(self, new_fields: Sequence[Field], new_classes: Sequence[Hashable]) -> None:
        if new_fields:
            self.weights = self.weights.with_fields(new_fields)
            self.places, self.blend = self.weights.places, self.weights.filled(self.blend)

    def _evicted(self, new_rows: Array) -> None:
        self.sample = sample.only(self.sample, np.True_, new_rows)

    def _rescale(self, scale: float) -> None:
        super()._rescale(scale)
        self.table.extras[:] /= scale
        self.table.words["surprise"] /= scale
        self.sample.records["weight"] /= scale

    def drop_class(self, label: int) -> None:
        super().drop_class(label)
        self.table.extras[self.table.counts == 0] = 0
        self.sample = sample.only(self.sample, sample.records_of(self.sample)["label"] != label)
        for array in *self.sums, *self.mix[:-1]:
            (array if array.ndim == 1 else array.swapaxes(0, 1))[label : label + 1] = 0

    def merge_class(self, label: int, into: int) -> None:
        records, sums = sample.records_of(self.sample), self.sums
        for labels in records["label"], records["mistaken"]:
            labels[labels == label] = into
        for array in *self.mix[:-1], *sums[:3], sums.slopes.T, sums.slope_squares.T:
            array[into] += array[label]
        super().merge_class(label, into)

    def forget_records(self) -> None:
        self.sample = sample.new_sample(self._settings[1])
        self.mix.sampled[:] = 0

    def export(self) -> dict[str, Any]:
        parts = {name: named(getattr(self, name)) for name in ("sums", "confidence", "mix")}
        stored = {"weights": self.weights.export(self.blend), "sample": sample.export(self.sample)}
        return super().export() | parts | stored

    def restore(self, state: Mapping[str, Any], fields: Sequence[Field], classes: Any) -> None:
        super().restore(state, fields, classes)
        self.weights = self.weights.with_fields(fields[: len(self.table.sizes)])
        self.places, self.blend = self.weights.places, self.weights.restored(state["weights"])
        self.sums = from_named(Sums, state["sums"])
        self.confidence = from_named(Confidence, state["confidence"], confidence.TALLY)
        self.mix = from_named(Mix, state["mix"], mixing.TALLY)
        if state["sample"]:
            self.sample = sample.restore(self.sample, state["sample"])
