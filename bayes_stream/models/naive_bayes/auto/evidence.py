"""The evidence of AutoNB, with the posterior over the weights of its scores."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, padded
from bayes_stream.features.bag import Bag
from bayes_stream.features.fields import BIN, CATEGORY, NUMBER, PAIR, TEXT, Field
from bayes_stream.models.naive_bayes.auto import kernel
from bayes_stream.models.naive_bayes.auto.blend import MAX_SCORES, extended, new_blend
from bayes_stream.models.naive_bayes.auto.kernel import BLEND_VARIANCE, CALIBRATION_VARIANCE, Tuning
from bayes_stream.models.naive_bayes.evidence import Counting, Evidence, PackedSteps
from bayes_stream.models.naive_bayes.table.lookup import look_up

_HABIT_WEIGHTS = [0.0, 0.0, 0.0, 0.3]
# For each kind of field: where its scores' weights start, and which of them a field has to itself.
_FIELD_WEIGHTS = {
    TEXT: ([0.4, 2.0, 1.0, 0.0], {0, 1, 2, 3}),
    PAIR: ([0.0, 1.0, 1.0, 0.0], {0, 1, 2, 3}),
    CATEGORY: ([0.2, 0.0, 0.3, 0.0], {0}),
    BIN: ([0.0, 0.0, 0.1, 0.0], {0}),
    NUMBER: ([0.2, 0.0, 0.1], {0, 1}),
}
# Beyond this, a new field shares the scores of the first of its kind, for which room is left.
_MOST_SCORES = MAX_SCORES - 32
_NO_ALARM = np.inf


class AutoEvidence(Evidence):
    pairs = kernel.PAIRS_READ

    def __init__(self, counting: Counting) -> None:
        super().__init__(counting)
        self._first_of_kind: dict[int, int] = {}
        self.tuning = Tuning(
            places=np.zeros((0, 4), np.uint32),
            blend=new_blend(_HABIT_WEIGHTS, BLEND_VARIANCE),
            calibration=new_blend([1.0, 0.0, 0.0], CALIBRATION_VARIANCE),
            habits=np.zeros((3, 0)),
            trends=np.zeros((0, 0, 5)),
            doubt=np.array([0.0, _NO_ALARM]),
        )

    def _kernel(
        self, bag: Bag, block: PackedSteps, start: int, stop: int, prepared: int, posteriors: Array
    ) -> int:
        sheet = np.empty((self.tuning.blend.shape[1] + 3, len(self.table.class_weights)))
        model = self.table, self.moments, self.tuning, sheet
        records = block.packed.data, block.packed.parts, block.steps
        return kernel.predict_and_learn(*model, bag, *records, start, stop, prepared, posteriors)

    def take_alarm(self) -> int | None:
        """The first step, since this was last asked, at which the evidence seemed out of date."""
        step, self.tuning.doubt[1] = self.tuning.doubt[1], _NO_ALARM
        return None if step == _NO_ALARM else int(step)

    def scores(self, bag: Bag, groups: Array, choices: Sequence[Array]) -> Array:
        kernel.weigh(bag, groups)
        classes = len(self.table.class_weights)
        sheet = np.empty((self.tuning.blend.shape[1], classes))
        totals = np.empty((len(choices), classes))
        model = self.table, self.moments, self.tuning
        for chosen, total in zip(choices, totals):
            look_up(self.table, bag, chosen, True)
            kernel.blended_scores(*model, bag, chosen, sheet, total)
        return totals

    def _widened(self, new_fields: Sequence[Field], new_classes: Sequence[Hashable]) -> None:
        fields, classes = self.table.totals.shape
        blend, places = self.tuning.blend, padded(self.tuning.places, fields, 4)
        new_weights: list[float] = []
        for index, field in enumerate(new_fields, fields - len(new_fields)):
            weights, own = _FIELD_WEIGHTS[field.kind]
            first = self._first_of_kind.setdefault(field.kind, index)
            places[index] = places[first]
            for score, weight in enumerate(weights):
                size = blend.shape[1] + len(new_weights)
                if first == index or (score in own and size < _MOST_SCORES):
                    places[index, score] = size
                    new_weights.append(weight)
        self.tuning = self.tuning._replace(
            places=places,
            blend=extended(blend, new_weights, BLEND_VARIANCE) if new_weights else blend,
            habits=padded(self.tuning.habits, 3, classes),
            trends=padded(self.tuning.trends, fields, classes, 5),
        )

    def _rescale(self, scale: float) -> None:
        super()._rescale(scale)
        self.table.extras[:] /= scale
        self.table.words["surprise"] /= scale

    def drop_class(self, label: int) -> None:
        super().drop_class(label)
        self.table.extras[self.table.counts == 0] = 0
        self.tuning.habits[:, label : label + 1] = self.tuning.trends[:, label : label + 1] = 0

    def export(self) -> dict[str, Any]:
        return super().export() | {"tuning": self.tuning._asdict()}

    def restore(self, state: Mapping[str, Any], fields: Sequence[Field], classes: Any) -> None:
        super().restore(state, fields, classes)
        self.tuning = Tuning(**{name: array.copy() for name, array in state["tuning"].items()})
        for index, field in enumerate(fields[: len(self.table.sizes)]):
            self._first_of_kind.setdefault(field.kind, index)
