"""The exact naive Bayes variants."""

import copy
import inspect
import math
import textwrap
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, Literal, Self

import numpy as np
from river import base

from bayes_stream.features.bag import bag_of
from bayes_stream.features.fields import CATEGORY, NUMBER, TEXT, TEXT_FIELD, Field, Fields, Record
from bayes_stream.models.checks import require
from bayes_stream.models.naive_bayes.classifier import NaiveBayes
from bayes_stream.models.naive_bayes.counting import MAX_WORDS, Counting, counting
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
ByClass = Mapping[Any, Mapping[Any, float]]

_ARGS = {
    "alpha": "added to every count. 1 is Laplace's smoothing, and 0 is none.",
    "var_smoothing": "this share of the widest numeric field's variance is added to every"
    " variance, as in scikit-learn. Lower it if fields differ hugely in scale.",
    "types": '"text", "category", "number" or "count" by field, if values do not show it.'
    ' The field "*" stands for all others.',
    "class_prior": '"learnt" from the labels, "uniform", or {class: probability}. Given a dict,'
    " a label outside it is refused.",
    "decision": '"map", or "ml" to leave the class prior out of the probabilities. A dict as'
    ' `class_prior` needs "map".',
    "pseudo_counts": "a Dirichlet prior on top of `alpha`, as {field: {class: {value: count}}}."
    " A class's counts apply from its first label.",
    "unseen": '"drop" ignores a word or category never seen. "smooth" scores it at a count of'
    " zero.",
    "half_life": "a record's weight halves with every so many later labels. A model with one can"
    " neither unlearn nor merge.",
    "pairs": "whether two neighbouring words count as a word too.",
    "stop_words": "words to ignore. Pairs that hold them still count.",
    "vocabulary": "the only words to use.",
    "keywords": "use only so many of the most informative words. Not with a `vocabulary`.",
    "max_words": "the memory cap, at which the least informative words or categories are evicted.",
}


def _with_args[T: type](**own: str) -> Callable[[T], T]:
    """Add `Args:` to a docstring, ahead of any example. `own` overrides the shared explanations."""

    def document(cls: T) -> T:
        if cls.__doc__:  # `python -OO` strips it
            explained = _ARGS | own
            fill = textwrap.TextWrapper(92, " " * 4, " " * 8).fill
            args = (
                fill(f"{name}: {explained[name]}") for name in inspect.signature(cls).parameters
            )
            prose, *example = inspect.cleandoc(cls.__doc__).partition("\n\n>>>")
            cls.__doc__ = "\n".join([prose, "", "Args:", *args]) + "".join(example)
        return cls

    return document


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


class _WordCounts(ExactNB):
    """A variant over one vocabulary. A dict gives words and their counts."""

    def __init__(
        self,
        alpha: float = 1.0,
        class_prior: ClassPrior = "learnt",
        decision: DecisionRule = "map",
        pseudo_counts: ByClass | None = None,
        unseen: Unseen = "drop",
        half_life: float | None = None,
        pairs: bool = False,
        stop_words: Collection[str] | None = None,
        vocabulary: Collection[str] | None = None,
        keywords: int | None = None,
        max_words: int = MAX_WORDS,
    ) -> None:
        self.alpha, self.class_prior, self.decision = alpha, class_prior, decision
        self.pseudo_counts, self.unseen, self.half_life = pseudo_counts, unseen, half_life
        self.pairs, self.stop_words, self.vocabulary = pairs, stop_words, vocabulary
        self.keywords, self.max_words = keywords, max_words
        allowed = not pseudo_counts or self._variant == MULTINOMIAL
        require(allowed, "pseudo_counts", pseudo_counts, "None for this variant")
        self._configure(
            {"*": "count"},
            counting(half_life, max_words, keywords, stop_words, vocabulary),
            {Field(TEXT_FIELD, TEXT): pseudo_counts} if pseudo_counts else {},
        )

    def _more_tags(self) -> set[str]:
        return {base.tags.POSITIVE_INPUT}


@_with_args(
    pseudo_counts="a Dirichlet prior on top of `alpha`, as {class: {word: count}}. A class's"
    " counts apply from its first label."
)
class MultinomialNB(_WordCounts):
    """Each word is drawn from its class's vocabulary.

    P(word | class) = (count + alpha) / (the class's total + alpha * the size of the vocabulary)

    >>> model = MultinomialNB(alpha=1)
    >>> model.learn_one("a late goal wins the match", "sport")
    >>> model.learn_one("the vote is late", "politics")
    >>> model.predict_one("What a goal!")
    'sport'
    """


@_with_args(pseudo_counts="must be None, as this variant takes none.")
class BernoulliNB(_WordCounts):
    """Each word of the vocabulary is present or not, and an absent one is evidence too.

    P(word | class) = (records with the word + alpha) / (the class's records + 2 * alpha)
    """

    _variant = BERNOULLI


@_with_args()
class ComplementNB(_WordCounts):
    """The class whose complement, all other classes together, fits the record worst.

    Rennie and others (2003) made it for uneven classes, so its class prior is uniform by default.
    """

    _variant = COMPLEMENT

    def __init__(
        self,
        alpha: float = 1.0,
        class_prior: ClassPrior = "uniform",
        decision: DecisionRule = "map",
        unseen: Unseen = "drop",
        half_life: float | None = None,
        pairs: bool = False,
        stop_words: Collection[str] | None = None,
        vocabulary: Collection[str] | None = None,
        keywords: int | None = None,
        max_words: int = MAX_WORDS,
    ) -> None:
        super().__init__(
            alpha,
            class_prior,
            decision,
            unseen=unseen,
            half_life=half_life,
            pairs=pairs,
            stop_words=stop_words,
            vocabulary=vocabulary,
            keywords=keywords,
            max_words=max_words,
        )


def _by_field(given: Mapping[str, ByClass] | None, types: Mapping[str, str]) -> PseudoCounts:
    def kind(name: Hashable) -> int:
        default = "text" if name == TEXT_FIELD else "category"
        return TEXT if types.get(str(name), types.get("*", default)) == "text" else CATEGORY

    return {Field(name, kind(name)): by_class for name, by_class in (given or {}).items()}


@_with_args()
class CategoricalNB(ExactNB):
    """Each field takes one of a set of values.

    P(value | class) = (count + alpha) / (the class's total + alpha * the field's values so far)
    """

    def __init__(
        self,
        alpha: float = 1.0,
        class_prior: ClassPrior = "learnt",
        decision: DecisionRule = "map",
        pseudo_counts: Mapping[str, ByClass] | None = None,
        unseen: Unseen = "drop",
        half_life: float | None = None,
        max_words: int = MAX_WORDS,
    ) -> None:
        self.alpha, self.class_prior, self.decision = alpha, class_prior, decision
        self.pseudo_counts, self.unseen = pseudo_counts, unseen
        self.half_life, self.max_words = half_life, max_words
        types = {"*": "category"}
        self._configure(types, counting(half_life, max_words), _by_field(pseudo_counts, types))


@_with_args()
class GaussianNB(ExactNB):
    """Each field is normally distributed within a class."""

    def __init__(
        self,
        var_smoothing: float = 1e-9,
        class_prior: ClassPrior = "learnt",
        decision: DecisionRule = "map",
        half_life: float | None = None,
    ) -> None:
        self.var_smoothing, self.class_prior = var_smoothing, class_prior
        self.decision, self.half_life = decision, half_life
        self._configure({"*": "number"}, counting(half_life, MAX_WORDS), {})


@_with_args()
class MixedNB(ExactNB):
    """Multinomial texts, categorical categories and Gaussian numbers in one record.

    >>> model = MixedNB()
    >>> model.learn_one({"text": "card declined", "plan": "free", "age": 3}, "billing")
    >>> model.learn_one({"text": "app crashes", "plan": "team", "age": 40}, "bug")
    >>> model.predict_one({"text": "declined again", "plan": None})
    'billing'
    """

    def __init__(
        self,
        alpha: float = 1.0,
        var_smoothing: float = 1e-9,
        types: Mapping[str, str] | None = None,
        class_prior: ClassPrior = "learnt",
        decision: DecisionRule = "map",
        pseudo_counts: Mapping[str, ByClass] | None = None,
        unseen: Unseen = "drop",
        half_life: float | None = None,
        pairs: bool = False,
        stop_words: Collection[str] | None = None,
        vocabulary: Collection[str] | None = None,
        keywords: int | None = None,
        max_words: int = MAX_WORDS,
    ) -> None:
        self.alpha, self.var_smoothing, self.types = alpha, var_smoothing, types
        self.class_prior, self.decision, self.pseudo_counts = class_prior, decision, pseudo_counts
        self.unseen, self.half_life, self.pairs = unseen, half_life, pairs
        self.stop_words, self.vocabulary = stop_words, vocabulary
        self.keywords, self.max_words = keywords, max_words
        self._configure(
            types or {},
            counting(half_life, max_words, keywords, stop_words, vocabulary),
            _by_field(pseudo_counts, types or {}),
        )
