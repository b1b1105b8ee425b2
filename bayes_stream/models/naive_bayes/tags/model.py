"""Naive Bayes that gives a record several tags."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
from river import base

from bayes_stream.compiled import Array
from bayes_stream.features.fields import Record, spelling
from bayes_stream.models.base import ABSENT, Forecasts, Model, steps_of
from bayes_stream.models.checks import checked_weight, require
from bayes_stream.models.naive_bayes.auto.model import AutoNB
from bayes_stream.models.naive_bayes.counting import MAX_WORDS
from bayes_stream.models.naive_bayes.tags import calibration

_UNTAGGED = ()  # the class of records that have no tag
Tags = Mapping[Any, bool] | Collection[Any]


def _listed(y: Tags) -> list[Any]:
    require(not isinstance(y, str) and isinstance(y, Collection), "tags", y, "a list or a dict")
    given = (tag for tag in y if y[tag]) if isinstance(y, Mapping) else y
    return sorted(set(given), key=spelling)


class MultiLabelNB(Model, base.MultiLabelClassifier):
    """A calibrated chance for each tag, and a decided list whose thresholds tune themselves.

    One `AutoNB` counts each record under all its tags. New tags may come at any time. Tags are
    given as a list, or as river's dict of booleans.

    Args:
        types, half_life, pairs, stop_words, vocabulary, max_words, sample_size, embed, classes:
            as for `AutoNB`.

    >>> model = MultiLabelNB()
    >>> for _ in range(5):
    ...     model.learn_one("charged twice and the parcel is late", ["billing", "delivery"])
    ...     model.learn_one("the app crashes", ["bug"])
    >>> sorted(model.predict_tags_one("late parcel, charged twice"))
    ['billing', 'delivery']
    """

    classifies = has_tags = takes_vectors = reads_bytes = True
    adjustable = "half_life", "stop_words", "max_words"

    def __init__(
        self,
        types: Mapping[str, str] | None = None,
        half_life: float | None = None,
        pairs: bool = True,
        stop_words: Collection[str] | None = None,
        vocabulary: Collection[str] | None = None,
        max_words: int = MAX_WORDS,
        sample_size: int = 32_768,
        embed: str | None = None,
        classes: Mapping[Any, Record] | Collection[Any] | None = None,
    ) -> None:
        self.types, self.half_life, self.pairs = types, half_life, pairs
        self.stop_words, self.vocabulary, self.max_words = stop_words, vocabulary, max_words
        self.sample_size, self.embed, self.classes = sample_size, embed, classes
        self._inner = inner = AutoNB(**self.settings())
        self.embed = inner.embed
        self.takes_any_text = inner.takes_any_text
        self.field_type = inner.field_type
        self._regressions = calibration.extended(np.zeros((0, 0, 0)), len(self.classes_))
        self._records = self._turn = 0

    @property
    def classes_(self) -> list[Any]:  # type: ignore[override]
        return [tag for tag in self._inner.classes_ if tag != _UNTAGGED]

    def learn_one(self, x: Record, y: Tags, w: float = 1.0) -> None:
        self.step_many([x], [y], [checked_weight(w)])

    def unlearn_one(self, x: Record, y: Tags, w: float = 1.0) -> None:
        """Take back `learn_one` with the same arguments."""
        require(self.can_unlearn, "half_life", self.half_life, "None to unlearn")
        self.step_many([x], [y], [-checked_weight(w)])

    def _said(self, x: Record) -> list[tuple[Any, float, bool]]:
        said: Any = self.step_many([x], [None], [0.0])
        each = zip(self.classes_, said.values[0].tolist(), said.decided[0].tolist())
        return sorted((one for one in each if one[1] != ABSENT), key=lambda one: -one[1])

    def predict_proba_one(self, x: Record, **kwargs: Any) -> dict[Any, dict[bool, float]]:
        """For each tag, the chances that the record has it and has not."""
        return {tag: {False: 1 - chance, True: chance} for tag, chance, _ in self._said(x)}

    def predict_one(self, x: Record, **kwargs: Any) -> dict[Any, bool]:
        return {tag: decided for tag, _, decided in self._said(x)}

    def predict_tags_one(self, x: Record) -> list[Any]:
        """The tags decided on, likeliest first."""
        return [tag for tag, _, decided in self._said(x) if decided]

    def predict_learn_many(
        self,
        xs: Iterable[Record],
        ys: Iterable[Any] | None = None,
        weights: Sequence[float] | None = None,
    ) -> Array:
        """Each record's chances from exactly the labels before it; columns are `classes_`."""
        return self.step_many(*steps_of(xs, ys, weights)).values.clip(0)

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        """Only a record's first tag takes a lesson, so each has its turn to be first."""
        lists = [_listed(y) if weight else [] for y, weight in zip(ys, weights)]
        labels, turn = [], self._turn
        for tags, weight in zip(lists, weights):
            first, turn = turn % max(len(tags), 1), turn + (weight > 0 and len(tags) > 1)
            labels.append(tags[first:] + tags[:first] or [_UNTAGGED if weight else None])
        said, steps = self._inner.step_together(xs, labels, weights, [*chain.from_iterable(lists)])
        signs = np.sign(np.array(weights, float))
        self._turn, self._records = turn, self._records + int(signs.sum())
        shares = said.values[:, [tag != _UNTAGGED for tag in self._inner.classes_]].copy("C")
        columns = {tag: column for column, tag in enumerate(self.classes_)}
        truths, decided = np.zeros((2, *shares.shape), bool)
        rows = np.arange(len(lists)).repeat(list(map(len, lists)))
        truths[rows, [columns[tag] for tag in chain.from_iterable(lists)]] = True
        if len(columns) >= len(self._regressions):
            self._regressions = calibration.extended(self._regressions, len(columns))
        chances = np.full(shares.shape, ABSENT)
        ranks = np.argsort(-shares, axis=1, kind="stable").argsort(axis=1)
        words, taught = steps["words"].copy(), steps["taught"].copy()
        given = calibration.Rows(shares, ranks, words, truths, signs, taught, chances, decided)
        calibration.decide(self._regressions, given)
        return Forecasts(chances, said.unseen, decided=decided)

    def explain_one(self, x: Record, tag: Any = None) -> dict[str, float]:
        """What each word or field adds to the log odds of a tag, by default the likeliest."""
        tags = [tag] if tag is not None else [one[0] for one in self._said(x)]
        return self._inner.explain_one(x, tags[0]) if tags else {}

    def erase_one(self, x: Record, y: Any, w: float = 1.0) -> None:
        super().erase_one(x, y, w)
        self._inner.erase_words(
            x, 0.0 if y is None or (w and self.can_unlearn) else (w or 1) * max(len(y), 1)
        )

    def retire_class(self, y: Any) -> None:
        self._inner.retire_class(y)

    def rename_class(self, old: Any, new: Any) -> None:
        self._inner.rename_class(old, new)

    def forget_records(self) -> None:
        self._inner.forget_records()

    def check(self, x: Any, y: Any) -> None:
        self._inner.check(x, None)

    def top_words(self, count: int = 10) -> dict[Any, list[str]]:
        return {
            tag: words for tag, words in self._inner.top_words(count).items() if tag != _UNTAGGED
        }

    @property
    def labels_learnt(self) -> int:
        return self._records

    can_unlearn = property(lambda self: self._inner.can_unlearn)
    is_settled = property(lambda self: self._inner.is_settled)
    nbytes = property(lambda self: self._inner.nbytes + self._regressions.nbytes)
    evicted_words = property(lambda self: self._inner.evicted_words)
    text_fields = property(lambda self: self._inner.text_fields)
    vector_width = property(lambda self: self._inner.vector_width)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {
            "_inner": self._inner.copy(),
            "_regressions": self._regressions.copy(),
        }
        return twin

    def export(self) -> dict[str, Any]:
        own = {"regressions": self._regressions, "records": self._records, "turn": self._turn}
        return {"counts": self._inner.export()} | own

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self._inner.restore(learnt["counts"])
        self._regressions = learnt["regressions"].copy()
        self._records, self._turn = learnt["records"], learnt["turn"]
