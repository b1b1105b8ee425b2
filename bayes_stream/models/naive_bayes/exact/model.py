"""What the exact naive Bayes variants share."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from bayes_stream.features.bag import bag_of
from bayes_stream.features.fields import TEXT_FIELD, Field, Fields, Record
from bayes_stream.features.packed import NUMBER, TEXT
from bayes_stream.models.checks import require
from bayes_stream.models.naive_bayes.classifier import NaiveBayes
from bayes_stream.models.naive_bayes.counting import Counting
from bayes_stream.models.naive_bayes.exact.evidence import ExactEvidence, PseudoCounts
from bayes_stream.models.naive_bayes.exact.kernel import (
    BERNOULLI,
    COMPLEMENT,
    MULTINOMIAL,
    VANISHING_ALPHA,
)
from bayes_stream.models.naive_bayes.moments import MEAN, SCATTER, WEIGHT

ClassPrior = Literal["learnt", "uniform"] | Mapping[Any, float]
DecisionRule = Literal["map", "ml"]
Unseen = Literal["drop", "smooth"]


class ExactNB(NaiveBayes):
    """P(class | record) is proportional to P(class) times each P(feature | class).

    The settings are described in docs/naive-bayes.md.
    """

    adjustable = (*NaiveBayes.adjustable, "alpha", "var_smoothing", "unseen", "decision")
    _variant = MULTINOMIAL
    _evidence: ExactEvidence
    alpha: float = 1.0
    class_prior: ClassPrior
    decision: DecisionRule
    var_smoothing: float = 0.0
    unseen: Unseen = "drop"
    pairs: bool = False

    def _configure(
        self, types: Mapping[str, str], counted: Counting, pseudo_counts: PseudoCounts
    ) -> None:
        self._check_settings(pseudo_counts)
        given = self.class_prior if isinstance(self.class_prior, Mapping) else None
        smoothing = max(float(self.alpha), VANISHING_ALPHA), float(self.var_smoothing)
        learn_prior = self.class_prior == "learnt" and self.decision == "map"
        rule = self._variant, *smoothing, self.unseen == "smooth", learn_prior
        first = [Field(TEXT_FIELD, TEXT)] if types.get("*") == "count" else []
        fields = Fields(types, {TEXT: TEXT} if self.pairs else {}, [*first, *pseudo_counts])
        self._start(fields, ExactEvidence(counted, rule, given, pseudo_counts))
        if pseudo_counts:
            self._evidence.widen(fields.known, ())

    def _check_settings(self, pseudo_counts: PseudoCounts) -> None:
        prior = self.class_prior
        require(0 <= self.alpha <= 1e15, "alpha", self.alpha, "zero or more")
        require(
            0 <= self.var_smoothing <= 1e15, "var_smoothing", self.var_smoothing, "zero or more"
        )
        require(self.decision in ("map", "ml"), "decision", self.decision, '"map" or "ml"')
        require(self.unseen in ("drop", "smooth"), "unseen", self.unseen, '"drop" or "smooth"')
        if isinstance(prior, Mapping):
            positive = prior and all(0 < chance < math.inf for chance in prior.values())
            require(positive, "class_prior", prior, "positive for each class")
            require(self.decision == "map", "decision", self.decision, '"map" to use class_prior')
        else:
            expected = '"learnt", "uniform" or a dict by class'
            require(prior in ("learnt", "uniform"), "class_prior", prior, expected)
        for by_class in pseudo_counts.values():
            for given in by_class.values():
                valid = isinstance(given, Mapping) and all(0 <= n <= 1e15 for n in given.values())
                require(valid, "a class's pseudo_counts", given, "a dict of counts from zero up")

    def check(self, x: Any, y: Any) -> None:
        super().check(x, y)
        if y is not None and isinstance(self.class_prior, Mapping) and y not in self.class_prior:
            raise ValueError(f"class {y!r} is not in class_prior: {list(self.class_prior)!r:.200}")

    @property
    def expected_classes(self) -> list[Any]:
        given = self.class_prior if isinstance(self.class_prior, Mapping) else ()
        return [*given, *self._evidence.classes_with_pseudo_counts]

    def log_joint_one(self, x: Record) -> dict[Any, float]:
        """log P(class, record) for each class. ComplementNB's is only a score."""
        bag, groups = bag_of(self._fields.pack([x], [0]))
        (scores,) = self._evidence.scores(bag, groups, [groups])
        rule, known = self._evidence.rule, self._evidence.table.class_weights > 0
        if not rule.learn_prior:
            scores -= np.logaddexp.reduce(rule.log_prior[known])
        return {name: float(s) for name, s, live in zip(self.classes_, scores, known) if live}

    def conditionals(self, field: str = TEXT_FIELD) -> dict[Any, dict[str, float]]:
        """P(word or category | class), by class. ComplementNB's is given all other classes."""
        rule, counts, records = self._evidence.rule, self.counts(field), self.class_counts
        place = next((i for i in self._places(field) if self._fields.known[i].kind != NUMBER), None)
        if place is None:
            raise ValueError(f"no words or categories were learnt for field {field!r}")
        pseudo = self._evidence.pseudo_counts_of(self._fields.known[place])
        result = {}
        for name in records:
            seen = np.array([by_class.get(name, 0.0) for by_class in counts.values()])
            if self._variant == COMPLEMENT:
                seen = np.array([sum(by_class.values()) for by_class in counts.values()]) - seen
            seen += rule.alpha + np.array([pseudo.get(name, {}).get(word, 0) for word in counts])
            total = records[name] + 2 * rule.alpha if self._variant == BERNOULLI else seen.sum()
            result[name] = dict(zip(counts, np.round(seen / total, 100).tolist()))
        return result

    def gaussians(self, field: str) -> dict[Any, tuple[float, float]]:
        """The mean and variance of a numeric field, by class, before any smoothing."""
        if Field(field, NUMBER) not in self._fields.known:
            raise ValueError(f"no numbers were learnt for field {field!r}")
        by_class = self._evidence.moments[self._fields.known.index(Field(field, NUMBER))].tolist()
        return {
            name: (moment[MEAN], moment[SCATTER] / moment[WEIGHT])
            for name, moment in zip(self.classes_, by_class)
            if moment[WEIGHT]
        }

    def merge(self, other: Self) -> Self:
        """Add what another model has learnt, as if this one had seen its records too."""
        if other.description() != self.description():
            raise ValueError("only models of the same kind and settings can be merged")
        if not (self.can_unlearn and other.can_unlearn):
            raise ValueError("models with a half_life cannot be merged: their order matters")
        if other is self:
            other = copy.copy(other)
        self._add_classes(self._new_classes(other.classes_, [1] * len(other.classes_)))
        theirs = other._fields.known[: len(other._evidence.table.sizes)]
        for field in theirs:
            self._fields.add(field)
        self._evidence.widen(self._fields.known, self.classes_)
        places = {field: index for index, field in enumerate(self._fields.known)}
        fields = np.array([places[field] for field in theirs], int)
        labels = np.array([self._labels[name] for name in other.classes_], int)
        self._evidence.merge(other._evidence, fields, labels)
        return self
