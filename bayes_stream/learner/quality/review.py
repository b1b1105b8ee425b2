"""Which predictions go to a person, and accuracy that allows for labels being chosen that way.

Predictions are of two kinds, unsure and sure. Each is taken to be right as often as its confidence
says, plus how far the labelled ones of its kind have beaten theirs. A label is fair if it was asked
for or came with its record. Others, such as complaints, speak only for their own predictions.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from bayes_stream.compiled import Array, brief
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.quality.judging import FADING

UNROUTED, ACT, UNSURE, AUDIT = range(4)
_PREDICTED, _CONFIDENCE, _SCORED, _GAIN, _RIGHT, _FAIR, _FAIR_GAIN = range(_COLUMNS := 7)
_TRUST = 3.0  # made-up labels that bear the confidence out


def routes_of(
    policy: Policy, keys: Sequence[str], ids: Sequence[str | None], confidences: Array
) -> Array:
    """Chance is a hash of the id, so a record is routed alike by every door, and after a restart.
    One with no id is never audited, as no label could find it."""
    routes = np.where(confidences >= (policy.min_confidence or 0), ACT, UNSURE)
    for row in np.flatnonzero(routes == ACT).tolist() if policy.audit else ():
        lot = xxh3_64_intdigest(f"{keys[row]}\0{ids[row]}".encode(errors="replace")) / 2**64
        routes[row] = AUDIT if ids[row] is not None and lot < policy.audit else ACT
    return routes


@brief
def _add(sums: Array, routes: Array, confidences: Array, predicted: Array, right: Array) -> None:
    """`right` is -1 for a step that is not scored."""
    for step, route in enumerate(routes):
        if route == UNROUTED or confidences[step] < 0:
            continue
        for span, fading in enumerate(FADING):
            own, gain = sums[span, int(route != UNSURE)], right[step] - confidences[step]
            if predicted[step]:
                for kind in range(2):
                    for column in range(_COLUMNS):
                        sums[span, kind, column] *= fading
                own[_PREDICTED] += 1
                own[_CONFIDENCE] += confidences[step]
            if right[step] >= 0:
                fair = route != ACT or predicted[step]
                own[_SCORED] += 1
                own[_GAIN] += gain
                own[_RIGHT] += right[step]
                own[_FAIR] += fair
                own[_FAIR_GAIN] += fair * gain


class Review(msgspec.Struct):
    """One key's sums, by span and kind."""

    threshold: float
    sums: Array = msgspec.field(default_factory=lambda: np.zeros((2, 2, _COLUMNS)))

    def add(self, routes: Array, confidences: Array, predicted: Array, right: Array) -> None:
        _add(self.sums, routes, confidences, predicted, right)

    def _expected(self, span: int) -> tuple[float, float]:
        """How many predictions there were, and how many of them were right."""
        count = expected = 0.0
        for predicted, confidence, scored, gain, _, fair, fair_gain in self.sums[span].tolist():
            known = gain * predicted / scored if scored > predicted else gain
            rest = max(predicted - scored, 0) * fair_gain / (fair + _TRUST)
            count += predicted
            expected += min(max(confidence + known + rest, 0), predicted)
        return count, expected

    def beyond_labels(self) -> tuple[float, float]:
        """The predictions that have had no label, and how many of them were right."""
        count, expected = self._expected(0)
        return count - self.sums[0, :, _SCORED].sum(), expected - self.sums[0, :, _RIGHT].sum()

    def recent_accuracy(self, scored: int, of_labels: float) -> float:
        """Labels that were `scored` before review began stand in for as long as they are recent."""
        (count, expected), fading = self._expected(1), FADING[1]
        earlier = max(scored - self.sums[0, :, _SCORED].sum(), 0)
        left = fading ** self.sums[0, :, _PREDICTED].sum() * (1 - fading**earlier) / (1 - fading)
        return (expected + left * of_labels) / (count + left) if count else of_labels
