"""The evidence of AutoNB: what Python does for its kernel, and how it is stored."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array
from bayes_stream.features.bag import Bag, bag_for
from bayes_stream.features.fields import Field
from bayes_stream.features.packed import VECTOR, Packed
from bayes_stream.formats.state import from_named, named
from bayes_stream.models.naive_bayes.auto import confidence, kernel, learnt, meaning, mixing, sample
from bayes_stream.models.naive_bayes.auto.blend import MAX_SCORES
from bayes_stream.models.naive_bayes.auto.confidence import SHAPES, Confidence
from bayes_stream.models.naive_bayes.auto.mixing import Mix
from bayes_stream.models.naive_bayes.auto.scores import Sums, fill_scores, weigh
from bayes_stream.models.naive_bayes.auto.weights import Weights
from bayes_stream.models.naive_bayes.counting import Counting
from bayes_stream.models.naive_bayes.evidence import Evidence
from bayes_stream.models.naive_bayes.steps import PackedSteps
from bayes_stream.models.naive_bayes.table.lookup import look_up
from bayes_stream.shelves import Shelved


class AutoEvidence(Evidence):
    pairs = kernel.PAIRS_READ
    sums, places, blend, confidence, mix, sample, meaning = (Shelved() for _ in range(7))
    scatter = np.zeros((0, 0))  # of vectors; it is replaced and never changed, so copies share it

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
        space, packed = np.empty((MAX_SCORES + SHAPES + meaning.SCORES) * classes), block.packed
        records = bag_for(packed), packed.data, packed.parts, block.ready, block.steps
        kernel.predict_and_learn(turns, space, wary, *records, prepared, posteriors)

    def scores(self, bag: Bag, groups: Array, choices: Sequence[Array]) -> Array:
        weigh(bag, groups)
        rows = np.empty((len(self.weights.names), len(self.table.class_weights)))
        totals = np.empty((len(choices), rows.shape[1]))
        weights = self.weights.of_fields(self.blend)
        for chosen, total in zip(choices, totals):
            look_up(self.table, bag, chosen, True)
            fill_scores(self.table, self.moments, self.sums, self.places, bag, chosen, rows)
            total[:] = weights @ rows
            if VECTOR in chosen["kind"] and self.meaning.sums.size:
                total += self._score_vector(bag)
        return totals

    def _score_vector(self, bag: Bag) -> Array:
        _, whitened, sizes, transform, _, tally = self.meaning
        scores, unit = np.zeros((meaning.SCORES, len(sizes))), 1 / self.table.tally["scale"][0]
        meaning.whiten(transform, tally["unit"][0], bag.vector)
        meaning.score(whitened, sizes, bag.vector, unit, scores)
        return self.confidence.calibration[-1, SHAPES:] @ scores

    def _about_to_learn(self, bag: Bag, groups: Array, step: Any) -> None:
        lot = sample.lot_of(int(self.table.tally["labels"][0] - step["repeats"]))
        self.sample = sample.thinned(self.sample, groups, lot)
        tally = self.meaning.tally[0]
        if VECTOR in groups["kind"] and tally["labels"] >= tally["renew_at"]:
            self._renew(bag.vector[0, : self.meaning.sums.shape[1]], max(step["weight"], 0))

    def _renew(self, *coming: Any) -> None:
        scale = float(self.table.tally["scale"][0])
        self.meaning, self.scatter = meaning.renewed(self.meaning, self.scatter, scale, *coming)

    def erase(self, record: Packed, weight: float) -> None:
        super().erase(record, weight)
        if self.meaning.sums.size:
            self.scatter = meaning.folded(self.meaning, self.scatter)
            self._renew()

    def _pad(self, fields: int, classes: int) -> None:
        learnt.widen(self.shelf.address, fields, classes)

    def _widened(self, new_fields: Sequence[Field], new_classes: Sequence[Hashable]) -> None:
        if new_fields:
            self.weights = self.weights.with_fields(new_fields)
            self.places, self.blend = self.weights.places, self.weights.filled(self.blend)
        for width in (int(field.name) for field in new_fields if field.kind == VECTOR):
            self.meaning = meaning.no_meaning(len(self.table.class_weights), width)
            self.sample = sample.with_vectors(self.sample, width)
            self.confidence = confidence.joined_by(self.confidence, meaning.FIRST_WEIGHTS)

    def _evicted(self, new_rows: Array) -> None:
        self.sample = sample.only(self.sample, np.True_, new_rows)

    def _rescale(self, scale: float) -> None:
        super()._rescale(scale)
        self.table.extras[:] /= scale
        self.table.words["surprise"] /= scale
        self.sample.records["weight"] /= scale
        meaning.rescale(self.meaning, scale)
        self.scatter = self.scatter / scale

    def drop_class(self, label: int) -> None:
        super().drop_class(label)
        if label < len(self.meaning.sums):
            meaning.move_class(self.meaning, label, None)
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
        if self.meaning.sums.size:
            gap = meaning.between(self.meaning, label, into)
            self.scatter = meaning.folded(self.meaning, self.scatter) + np.outer(gap, gap)
            self.meaning.tally["spread"] += gap @ gap
            meaning.move_class(self.meaning, label, into)
            self._renew()
        super().merge_class(label, into)

    def forget_records(self) -> None:
        self.sample = sample.new_sample(self._settings[1])
        self.mix.sampled[:] = 0
        if width := self.meaning.sums.shape[1]:
            self.sample = sample.with_vectors(self.sample, width)
            self.scatter = meaning.folded(self.meaning, self.scatter)

    def export(self) -> dict[str, Any]:
        parts = {name: named(getattr(self, name)) for name in ("sums", "confidence", "mix")}
        stored = {"weights": self.weights.export(self.blend), "sample": sample.export(self.sample)}
        if self.meaning.sums.shape[1]:
            held = self.meaning.deviations[: self.meaning.tally["deviations"][0]]
            parts["meaning"] = named(self.meaning) | {"deviations": held, "scatter": self.scatter}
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
        if stored := dict(state.get("meaning", {})):
            self.scatter = stored.pop("scatter").copy()
            tally = stored["tally"]
            width = stored["sums"].shape[1]
            room = tally["deviations"] + tally["renew_at"] - tally["labels"]
            stored["deviations"] = padded(stored["deviations"], room, width + 1)
            self.meaning = from_named(meaning.Meaning, stored, meaning.TALLY)
            self.sample = sample.with_vectors(self.sample, width)
