"""The evidence of an exact naive Bayes variant, with its priors."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.bag import ALL_PAIRS, Bag, bag_for
from bayes_stream.features.fields import Field, category, spelling, token
from bayes_stream.features.packed import CATEGORY
from bayes_stream.models.naive_bayes import moments
from bayes_stream.models.naive_bayes.counting import Counting
from bayes_stream.models.naive_bayes.evidence import Evidence
from bayes_stream.models.naive_bayes.exact import kernel, learnt, presence
from bayes_stream.models.naive_bayes.exact.kernel import BERNOULLI, Rule
from bayes_stream.models.naive_bayes.steps import PackedSteps
from bayes_stream.models.naive_bayes.table import upkeep
from bayes_stream.shelves import Shelved

# By field, then class, then word or category.
PseudoCounts = Mapping[Field, Mapping[Hashable, Mapping[Hashable, float]]]


class ExactEvidence(Evidence):
    pairs = ALL_PAIRS
    presence, log_prior, pseudo_totals = Shelved(), Shelved(), Shelved()

    def __init__(
        self,
        counting: Counting,
        settings: tuple[int, float, float, bool, bool],
        class_prior: Mapping[Hashable, float] | None,
        pseudo_counts: PseudoCounts,
    ) -> None:
        """`settings` are the first fields of a `Rule`."""
        super().__init__(counting, learnt.nothing_learnt(counting.new_table()))
        self._settings, self.distinct = settings, settings[0] == BERNOULLI
        self._class_prior = class_prior
        self._pseudo_counts = pseudo_counts
        self._fields: list[Field] = []

    @property
    def rule(self) -> Rule:
        return Rule(*self._settings, self.log_prior, self.pseudo_totals)

    def take_turns(
        self, turns: Array, block: PackedSteps, posteriors: Array, wary: bool, prepared: int = -1
    ) -> None:
        packed, has_priors = block.packed, bool(self._class_prior or self._pseudo_counts)
        records = bag_for(packed), packed.data, packed.parts, block.ready, block.steps
        kernel.predict_and_learn(turns, self._settings, has_priors, *records, prepared, posteriors)

    def scores(self, bag: Bag, groups: Array, choices: Sequence[Array]) -> Array:
        scores = np.empty((len(choices), len(self.table.class_weights)))
        model = self.rule, self.table, self.moments, self.presence
        for chosen, row in zip(choices, scores):
            kernel.read_counts(self.rule, self.table, bag, chosen)
            kernel.log_joint(*model, bag, chosen, row)
        return scores

    def _pad(self, fields: int, classes: int) -> None:
        learnt.widen(self.shelf.address, fields, classes)

    def _widened(self, new_fields: Sequence[Field], new_classes: Sequence[Hashable]) -> None:
        self._fields = [*self._fields, *new_fields]
        for index, name in enumerate(new_classes, len(self.log_prior) - len(new_classes)):
            self.log_prior[index] = self._log_prior(name)
            self._add_pseudo_counts(name, index)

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
            self.pseudo_totals[index, label] = given.sum(dtype=float)

    def _recounted(self) -> None:
        if self.rule.variant == BERNOULLI:
            self.presence = presence.presence_of(self.table, self.rule.alpha)

    def merge(self, other: ExactEvidence, fields: Array, labels: Array) -> None:
        self.table = upkeep.merge(self.table, other.table, fields, labels)
        self.evicted = int(self.table.tally["evicted"][0])
        shared = np.ix_(fields, labels)
        self.moments[shared] = moments.combined(self.moments[shared], other.moments)
        if self.counting.keywords:
            upkeep.select_keywords(self.table, self.counting.keywords)
        self._recounted()

    def export(self) -> dict[str, Any]:
        return super().export() | {"pseudo_totals": self.pseudo_totals}

    def restore(self, state: Mapping[str, Any], fields: Sequence[Field], classes: Any) -> None:
        super().restore(state, fields, classes)
        self._fields = list(fields[: len(self.table.sizes)])
        self.log_prior = np.array([self._log_prior(name) for name in classes], float)
        self.pseudo_totals = state["pseudo_totals"].copy()
        self._recounted()
