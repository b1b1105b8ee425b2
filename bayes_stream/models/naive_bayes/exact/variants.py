"""The exact naive Bayes variants."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

from river import base

from bayes_stream.features.fields import TEXT_FIELD, Field
from bayes_stream.features.packed import CATEGORY, TEXT
from bayes_stream.models.checks import require
from bayes_stream.models.naive_bayes.counting import MAX_WORDS, counting
from bayes_stream.models.naive_bayes.exact.evidence import PseudoCounts
from bayes_stream.models.naive_bayes.exact.kernel import (
    BERNOULLI,
    COMPLEMENT,
    MULTINOMIAL,
)
from bayes_stream.models.naive_bayes.exact.model import ClassPrior, DecisionRule, ExactNB, Unseen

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
