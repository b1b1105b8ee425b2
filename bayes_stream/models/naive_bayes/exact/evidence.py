"""The evidence of an exact naive Bayes variant, with its priors."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, padded
from bayes_stream.features.bag import ALL_PAIRS, GROUP, Bag
from bayes_stream.features.fields import CATEGORY, Field, category, spelling, token
from bayes_stream.models.naive_bayes import moments
from bayes_stream.models.naive_bayes.evidence import Counting, Evidence, PackedSteps
from bayes_stream.models.naive_bayes.exact import kernel, presence
from bayes_stream.models.naive_bayes.exact.kernel import BERNOULLI, Rule
from bayes_stream.models.naive_bayes.table import upkeep

# By field, then class, then word or category.
PseudoCounts = Mapping[Field, Mapping[Hashable, Mapping[Hashable, float]]]


class ExactEvidence(Evidence):
    pairs = ALL_PAIRS

    def __init__(
        self,
        counting: Counting,
        rule: Rule,
        class_prior: Mapping[Hashable, float] | None,
        pseudo_counts: PseudoCounts,
    ) -> None:
        super().__init__(counting)
        self.rule = rule
        self.presence = presence.no_presence()
        self._class_prior = class_prior
        self._pseudo_counts = pseudo_counts
        self._fields: list[Field] = []

    def _kernel(
        self, bag: Bag, block: PackedSteps, start: int, stop: int, prepared: int, posteriors: Array
    ) -> int:
        model = self.rule, self.table, self.moments, self.presence
        records = block.packed.data, block.packed.parts, block.steps
        return kernel.predict_and_learn(*model, bag, *records, start, stop, prepared, posteriors)

    def scores(self, bag: Bag, groups: Array, choices: Sequence[Array]) -> Array:
        scores = np.empty((len(choices), len(self.table.class_weights)))
        model = self.rule, self.table, self.moments, self.presence
        for chosen, row in zip(choices, scores):
            kernel.read_counts(self.rule, self.table, bag, chosen)
            kernel.log_joint(*model, bag, chosen, row)
        return scores

    def _widened(self, new_fields: Sequence[Field], new_classes: Sequence[Hashable]) -> None:
        self._fields += new_fields
        pseudo_totals = padded(self.rule.pseudo_totals, *self.table.totals.shape)
        log_prior = np.append(self.rule.log_prior, [self._log_prior(c) for c in new_classes])
        self.rule = self.rule._replace(pseudo_totals=pseudo_totals, log_prior=log_prior)
        for index, name in enumerate(new_classes, len(log_prior) - len(new_classes)):
            self._add_pseudo_counts(name, index)
        self._reserve(np.zeros(0, GROUP))

    def _log_prior(self, name: Hashable) -> float:
        return math.log(self._class_prior[name]) if self._class_prior else 0.0

    @property
    def classes_with_pseudo_counts(self) -> list[Hashable]:
        return [name for by_class in self._pseudo_counts.values() for name in by_class]

    def pseudo_counts_of(self, field: Field) -> dict[Hashable, dict[str, float]]:
        spelt = category if field.kind == CATEGORY else spelling
        by_class = self._pseudo_counts.get(field, {}).items()
        return {name: {spelt(v): n for v, n in given.items()} for name, given in by_class}

    def _add_pseudo_counts(self, name: Hashable, label: int) -> None:
        for field in self._pseudo_counts:
            index, by_class = self._fields.index(field), self.pseudo_counts_of(field)
            values = list(dict.fromkeys(value for given in by_class.values() for value in given))
            tokens = list(map(token, values))
            self.table, rows = upkeep.pin(self.table, tokens, index, field.kind, True)
            given = np.array([by_class.get(name, {}).get(v, 0) for v in values], np.float32)
            labels = np.full(len(rows), label, np.uint16)
            cells = upkeep.Cells(rows, np.zeros(len(rows)), given, labels)
            self.table = upkeep.insert_cells(self.table, cells)
            self.rule.pseudo_totals[index, label] = given.sum(dtype=float)

    def _reserve(self, groups: Array) -> None:
        if self.rule.variant == BERNOULLI:
            features = int(groups["stop"].max(initial=0))
            self.presence = presence.with_room(self.presence, len(self.rule.log_prior), features)

    def _recounted(self) -> None:
        if self.rule.variant == BERNOULLI:
            self.presence = presence.presence_of(self.table, self.rule.alpha)

    def merge(self, other: "ExactEvidence", fields: Array, labels: Array) -> None:
        self.table = upkeep.merge(self.table, other.table, fields, labels)
        shared = np.ix_(fields, labels)
        self.moments[shared] = moments.combined(self.moments[shared], other.moments)
        if self.counting.keywords:
            upkeep.select_keywords(self.table, self.counting.keywords)
        self._recounted()

    def export(self) -> dict[str, Any]:
        return super().export() | {"pseudo_totals": self.rule.pseudo_totals}

    def restore(self, state: Mapping[str, Any], fields: Sequence[Field], classes: Any) -> None:
        super().restore(state, fields, classes)
        self._fields = list(fields[: len(self.table.sizes)])
        log_prior = np.array([self._log_prior(name) for name in classes], float)
        pseudo_totals = state["pseudo_totals"].copy()
        self.rule = self.rule._replace(log_prior=log_prior, pseudo_totals=pseudo_totals)
        self._recounted()
