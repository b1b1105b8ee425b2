"""The evidence of AutoNB: what its kernel works on, and how that grows and is stored."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, padded
from bayes_stream.features.bag import Bag
from bayes_stream.features.fields import Field
from bayes_stream.formats.state import from_named, named
from bayes_stream.models.naive_bayes.auto import confidence, kernel, mixing, sample
from bayes_stream.models.naive_bayes.auto.confidence import SHAPES, Confidence
from bayes_stream.models.naive_bayes.auto.mixing import Mix
from bayes_stream.models.naive_bayes.auto.scores import Sums, fill_scores, weigh
from bayes_stream.models.naive_bayes.auto.weights import Weights
from bayes_stream.models.naive_bayes.evidence import Counting, Evidence, PackedSteps
from bayes_stream.models.naive_bayes.table.lookup import look_up


class AutoEvidence(Evidence):
    pairs = kernel.PAIRS_READ

    def __init__(self, counting: Counting, time_series: bool, sample_size: int) -> None:
        super().__init__(counting)
        self._settings = time_series, sample_size
        self.weights = Weights(time_series)
        self.confidence = confidence.new_confidence()
        self.sample = sample.new_sample(sample_size)
        none, no_fields = np.zeros(0), np.zeros((0, 0))  # shared until there is anything to hold
        self.sums = Sums(none, none, none, self.moments, no_fields, no_fields)
        self.mix = Mix(none, none, none, np.zeros(1, mixing.TALLY))
        self._heeds_alarm = False

    def fresh(self) -> "AutoEvidence":
        return AutoEvidence(self.counting, *self._settings)

    @property
    def is_doubted(self) -> bool:
        """Whether the last labels have not fitted its forecasts."""
        return bool(self.mix.tally["doubted"][0])

    def run_until_doubted(self, block: PackedSteps, start: int, posteriors: Array) -> int | None:
        """If that grows to an alarm, stop, and return the next step."""
        self._heeds_alarm = True
        try:
            return self.run(block, start, len(block.steps), posteriors)
        finally:
            self._heeds_alarm = False

    def _kernel(
        self, bag: Bag, block: PackedSteps, start: int, stop: int, prepared: int, posteriors: Array
    ) -> int:
        weights, classes = self.weights, len(self.table.class_weights)
        counted = self.table, self.moments, self.sums
        learnt = kernel.Learnt(
            *counted, weights.places, weights.blend, self.confidence, self.mix, self.sample
        )
        space = np.empty((len(weights.names), classes)), np.empty((SHAPES, classes))
        records = bag, block.packed.data, block.packed.parts, block.steps
        return kernel.predict_and_learn(
            learnt, *space, self._heeds_alarm, *records, start, stop, prepared, posteriors
        )

    def scores(self, bag: Bag, groups: Array, choices: Sequence[Array]) -> Array:
        weigh(bag, groups)
        rows = np.empty((len(self.weights.names), len(self.table.class_weights)))
        totals, weights = np.empty((len(choices), rows.shape[1])), self.weights.of_fields()
        for chosen, total in zip(choices, totals):
            look_up(self.table, bag, chosen, True)
            fill_scores(self.table, self.moments, self.sums, self.weights.places, bag, chosen, rows)
            total[:] = weights @ rows
        return totals

    def _reserve(self, groups: Array) -> None:
        lot = sample.lot_of(int(self.table.tally["labels"][0]))
        self.sample = sample.with_room(self.sample, groups, lot)

    def _widened(self, new_fields: Sequence[Field], new_classes: Sequence[Hashable]) -> None:
        self.weights.add_fields(new_fields)
        fields, classes = self.table.totals.shape
        shapes = {1: (classes,), 2: (fields, classes), 3: self.moments.shape}
        self.sums = Sums(*(padded(array, *shapes[array.ndim]) for array in self.sums))
        *by_class, tally = self.mix
        self.mix = Mix._make([*(padded(array, classes) for array in by_class), tally])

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

    def forget_records(self) -> None:
        self.sample = sample.new_sample(self._settings[1])
        self.mix.sampled[:] = 0

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(array.nbytes for array in (*self.sums, *self.sample))

    def export(self) -> dict[str, Any]:
        parts = {name: named(getattr(self, name)) for name in ("sums", "confidence", "mix")}
        stored = {"weights": self.weights.export(), "sample": sample.export(self.sample)}
        return super().export() | parts | stored

    def restore(self, state: Mapping[str, Any], fields: Sequence[Field], classes: Any) -> None:
        super().restore(state, fields, classes)
        self.weights.restore(state["weights"], fields[: len(self.table.sizes)])
        self.sums = from_named(Sums, state["sums"])
        self.confidence = from_named(Confidence, state["confidence"], confidence.TALLY)
        self.mix = from_named(Mix, state["mix"], mixing.TALLY)
        if state["sample"]:
            self.sample = sample.restore(self.sample, state["sample"])
