"""Naive Bayes that tunes itself."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.encoder import pinned
from bayes_stream.features.fields import Fields, Record, spelling
from bayes_stream.features.packed import BIN, NUMBER, PAIR, TEXT
from bayes_stream.models.base import ABSENT, ANY_OTHER, Forecasts
from bayes_stream.models.checks import require
from bayes_stream.models.naive_bayes.auto import hindsight
from bayes_stream.models.naive_bayes.auto.evidence import AutoEvidence
from bayes_stream.models.naive_bayes.auto.trial import Trial
from bayes_stream.models.naive_bayes.classifier import NaiveBayes
from bayes_stream.models.naive_bayes.counting import MAX_WORDS, counting
from bayes_stream.models.naive_bayes.steps import PackedSteps


class AutoNB(NaiveBayes):
    """Naive Bayes that tunes itself, whatever the order of its labels.

    Each class gets several scores from one table of counts. The posterior is the softmax of their
    weighted sum, and the weights are learnt too. While labels are sorted or seem wrong, they are
    only counted, and the weights learn from a sample of earlier records. If labels have really
    changed their meaning, a rival that began from nothing takes over.

    Args:
        types: "text", "category", "number", "vector" or "count" by field, if values do not show it.
        half_life: a record's weight halves with every so many later labels.
        pairs: whether two neighbouring words count as a word too.
        stop_words: words to ignore.
        vocabulary: the only words to use.
        keywords: use only so many of the most informative words.
        max_words: the memory cap, at which the least informative words are evicted.
        time_series: predict from the last few labels too. It suits readings in time order, whose
            label is usually that of the reading before, and is unsafe for anything else.
        sample_size: the most records whose words are kept, to learn from in mixed order.
        embed: a sentence encoder for ONNX, by its Hugging Face name or its folder. It gives each
            text a vector. Its revision is added to the name, so that it cannot change unnoticed.
        classes: those known beforehand, by name or as a dict with a description of each. The
            model begins by learning each as one record.

    >>> model = AutoNB()
    >>> texts = ["refund my order", "the app crashes", "where is my refund?"]
    >>> posteriors = model.predict_learn_many(texts, ["billing", "bug", "billing"])
    >>> model.classes_[posteriors[2].argmax()]
    'billing'
    """

    _evidence: AutoEvidence
    knows_novelty = takes_vectors = True
    adjustable = (*NaiveBayes.adjustable, "time_series")

    def __init__(
        self,
        types: Mapping[str, str] | None = None,
        half_life: float | None = None,
        pairs: bool = True,
        stop_words: Collection[str] | None = None,
        vocabulary: Collection[str] | None = None,
        keywords: int | None = None,
        max_words: int = MAX_WORDS,
        time_series: bool = False,
        sample_size: int = 32_768,
        embed: str | None = None,
        classes: Mapping[Any, Record] | Collection[Any] | None = None,
    ) -> None:
        self.types, self.half_life, self.pairs = types, half_life, pairs
        self.stop_words, self.vocabulary = stop_words, vocabulary
        self.keywords, self.max_words = keywords, max_words
        self.time_series, self.sample_size = time_series, sample_size
        require(isinstance(time_series, bool), "time_series", time_series, "true or false")
        valid = isinstance(sample_size, int) and 0 <= sample_size <= 1 << 22
        require(valid, "sample_size", sample_size, "a whole number from 0 to 4,194,304")
        require(not isinstance(classes, str), "classes", classes, "a list, or a dict of texts")
        self.embed, self.classes = embed and (embed if "@" in embed else pinned(embed)), classes
        self._begin_afresh()
        if classes:
            given = classes if isinstance(classes, Mapping) else dict.fromkeys(classes)
            texts = [text or spelling(name).replace("_", " ") for name, text in given.items()]
            NaiveBayes.step_many(self, texts, list(given), [1.0] * len(given))

    def _begin_afresh(self) -> None:
        partners = {TEXT: PAIR, NUMBER: BIN} if self.pairs else {NUMBER: BIN}
        fields = Fields(self.types or {}, partners, takes_vectors=True, embed=self.embed)
        words = self.max_words, self.keywords, self.stop_words, self.vocabulary
        counted = counting(self.half_life, *words)
        self._start(fields, AutoEvidence(counted, self.time_series, self.sample_size))
        self.takes_any_text |= bool(self.embed)
        self.is_settled = True
        self._trial: Trial | None = None
        self._unlearnt = 0  # records, since it last took its lessons again
        self._is_correcting = False  # whether the last label was unlearnt

    def predict_proba_one(self, x: Record, **kwargs: Any) -> dict[Any, float]:
        """The probability of each class; empty while nothing has been learnt.

        They sum to one. So while there is only one class, the chance of any other is under "".
        """
        posterior = super().predict_proba_one(x)
        if len(posterior) == 1:
            posterior[None if ANY_OTHER in posterior else ANY_OTHER] = 1 - sum(posterior.values())
        return posterior

    def novelty_one(self, x: Record) -> float:
        """The chance that a record is of no class seen so far."""
        forecasts = self.step_many([x], [None], [0.0])
        return forecasts.novelty.item() if self.class_counts else 1.0  # type: ignore[union-attr]

    def step_together(
        self, xs: Sequence[Any], labels: list[list[Any]], weights: Sequence[float], new: list[Any]
    ) -> tuple[Forecasts, Array]:
        """As `step_many`, with several labels for each record, and the first step of each.

        Classes that are `new` take their columns in that order.
        """
        counts = list(map(len, labels))
        rows, firsts = np.arange(len(xs)).repeat(counts).tolist(), np.cumsum([0, *counts])[:-1]
        xs = self._fields.embedded(xs)
        ys = [*chain.from_iterable(labels)]
        block = self._block([xs[row] for row in rows], ys, [weights[row] for row in rows], new)
        block.steps["repeats"] = np.arange(len(rows)) - firsts.repeat(counts)
        posteriors = np.full((len(rows), len(self.classes_)), ABSENT)
        self._run(block, posteriors)
        steps = block.steps[firsts]
        return self._forecasts(posteriors[firsts], steps), steps

    def _run(self, block: PackedSteps, posteriors: Array) -> None:
        """Hindsight waits for the first step after some corrections, so that it comes only once."""
        start, weights = 0, block.steps["weight"]
        is_plain = self.is_settled and not self._is_correcting
        if not (is_plain and (not len(weights) or weights[weights.argmin()] >= 0)):
            for index, (weight, repeats) in enumerate(block.steps[["weight", "repeats"]].tolist()):
                if weight < 0 or not (
                    self.is_settled or repeats or (weight and self._is_correcting)
                ):
                    self._take(block._replace(steps=block.steps[:index]), start, posteriors)
                    start = index
                    if weight >= 0:
                        hindsight.reconsider(self._evidence, block.fields, block.classes)
                    self._unlearnt = self._unlearnt + 1 if weight < 0 else 0
                    self.is_settled = not hindsight.is_due(self._evidence, self._unlearnt)
                self._is_correcting = weight < 0 or (self._is_correcting and not weight)
        self._take(block, start, posteriors)

    def _take(self, block: PackedSteps, start: int | None, posteriors: Array) -> None:
        while start is not None and start < len(block.steps):
            if self._trial is None:
                start = self._evidence.run(block, start, len(block.steps), posteriors, wary=True)
                if start is not None:
                    self._broke_off()
                continue
            if not len(posteriors):
                posteriors = np.full((len(block.steps), len(block.classes)), ABSENT)
            start, winner = self._trial.run(self._evidence, block, start, posteriors)
            if winner:
                self._evidence, self._trial = winner, None

    def _broke_off(self) -> None:
        self._trial = Trial.against(self._evidence)

    @property
    def _runs_alone(self) -> bool:
        return self._trial is not None or self._is_correcting or not self.is_settled

    def copy(self) -> Self:
        twin = super().copy()
        twin._trial = self._trial and self._trial.copy()
        return twin

    @property
    def _all_evidence(self) -> list[AutoEvidence]:
        return [self._evidence, self._trial.rival] if self._trial else [self._evidence]

    def rename_class(self, old: Any, new: Any) -> None:
        self.is_settled &= new == old or new not in self.classes_  # a merger upsets the weights
        super().rename_class(old, new)

    def forget_records(self) -> None:
        for evidence in self._all_evidence:
            evidence.forget_records()

    @property
    def nbytes(self) -> int:
        return self._evidence.shelf.nbytes + (self._trial.rival.shelf.nbytes if self._trial else 0)

    def export(self) -> dict[str, Any]:
        corrections = self._unlearnt, self._is_correcting, self.is_settled
        own = {"trial": self._trial and self._trial.export(), "corrections": corrections}
        return super().export() | own

    def restore(self, learnt: Mapping[str, Any]) -> None:
        if self.classes:
            self._begin_afresh()
        super().restore(learnt)
        corrections = learnt.get("corrections", (0, False, True))
        self._unlearnt, self._is_correcting, self.is_settled = corrections
        if learnt["trial"]:
            names = self._fields.known, self.classes_
            self._trial = Trial.restored(learnt["trial"], self._evidence.fresh(), *names)
