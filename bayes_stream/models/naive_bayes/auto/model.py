"""Naive Bayes that tunes itself."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.fields import BIN, NUMBER, PAIR, TEXT, Fields
from bayes_stream.models.base import ABSENT
from bayes_stream.models.naive_bayes.auto.evidence import AutoEvidence
from bayes_stream.models.naive_bayes.classifier import MAX_WORDS, NaiveBayes, counting
from bayes_stream.models.naive_bayes.evidence import PackedSteps

_TRIAL_LABELS = 3000
_SHORTEST_TRIAL = 1000  # a rival that is far behind is dropped at a multiple of this
_FIRST_LOG_ODDS = -10.0  # of a rival against the evidence that it challenges
_LOST_LOG_ODDS = -300.0
_LEAST_CHANCE = 1e-3  # so that no one label settles a trial


class AutoNB(NaiveBayes):
    """Naive Bayes with a running posterior over its own hyperparameters.

    Each class gets several scores from one table of counts. The posterior is the softmax of their
    weighted sum, and each label updates a Gaussian posterior over the weights. If the counts
    start to mislead, a rival begins from nothing; the two are averaged by their posterior odds
    for a while, and the better one stays.

    >>> model = AutoNB()
    >>> texts = ["refund my order", "the app crashes", "where is my refund?"]
    >>> posteriors = model.predict_learn_many(texts, ["billing", "bug", "billing"])
    >>> model.classes_[posteriors[2].argmax()]
    'billing'
    """

    _evidence: AutoEvidence

    def __init__(
        self,
        types: Mapping[str, str] | None = None,
        half_life: float | None = None,
        pairs: bool = True,
        stop_words: Collection[str] | None = None,
        vocabulary: Collection[str] | None = None,
        keywords: int | None = None,
        max_words: int = MAX_WORDS,
    ) -> None:
        self.types, self.half_life, self.pairs = types, half_life, pairs
        self.stop_words, self.vocabulary = stop_words, vocabulary
        self.keywords, self.max_words = keywords, max_words
        partners = {TEXT: PAIR, NUMBER: BIN} if pairs else {NUMBER: BIN}
        counted = counting(half_life, max_words, keywords, stop_words, vocabulary)
        self._start(Fields(types or {}, partners), AutoEvidence(counted))
        self._rival: AutoEvidence | None = None
        self._log_odds, self._labels_left = 0.0, 0

    def _run(self, block: PackedSteps, posteriors: Array) -> None:
        steps, start = block.steps, 0
        if self._rival and not len(posteriors):
            posteriors = np.full((len(steps), len(block.classes)), ABSENT)
        while start < len(steps):
            if self._rival:
                start = self._run_trial(self._rival, block, start, posteriors)
                continue
            # So few steps that a trial which starts among them cannot also end there.
            stop = min(start + _SHORTEST_TRIAL, len(steps))
            self._evidence.run(block, start, stop, posteriors)
            alarm = self._evidence.take_alarm()
            if alarm is not None:
                self._rival = AutoEvidence(self._evidence.counting)
                self._log_odds, self._labels_left = _FIRST_LOG_ODDS, _TRIAL_LABELS
                self._weigh_rival(self._rival, block, alarm + 1, stop, posteriors)
            start = stop

    def _run_trial(
        self, rival: AutoEvidence, block: PackedSteps, start: int, posteriors: Array
    ) -> int:
        stop = min(start + (self._labels_left - 1) % _SHORTEST_TRIAL + 1, len(block.steps))
        self._evidence.run(block, start, stop, posteriors)
        self._weigh_rival(rival, block, start, stop, posteriors)
        self._evidence.take_alarm()
        return stop

    def _weigh_rival(
        self, rival: AutoEvidence, block: PackedSteps, start: int, stop: int, posteriors: Array
    ) -> None:
        """Run the rival over some steps, average its posteriors in, and judge it when due."""
        if start == stop:
            return
        steps, ours = block.steps[start:stop], posteriors[start:stop]
        # Steps find their parts by the end of the one before, so that one comes along.
        before = min(start, 1)
        theirs = np.full((before + len(steps), ours.shape[1]), ABSENT)
        own_steps = block.steps[start - before : stop].copy()
        rival.run(block._replace(steps=own_steps), before, len(theirs), theirs)
        rival.take_alarm()
        known, theirs = theirs[before:] != ABSENT, theirs[before:].clip(0)
        labelled = steps["weight"] > 0
        truth = np.flatnonzero(labelled), steps["label"][labelled]
        gains = np.zeros(len(steps))
        gains[labelled] = np.log(
            theirs[truth].clip(_LEAST_CHANCE) / ours[truth].clip(_LEAST_CHANCE)
        )
        log_odds = np.cumsum([self._log_odds, *gains])
        share = (known.any(axis=1) / (1 + np.exp(-log_odds[:-1].clip(-30, 30))))[:, None]
        np.copyto(ours, (1 - share) * ours + share * theirs, where=ours != ABSENT)
        self._log_odds = float(log_odds[-1])
        self._labels_left -= len(truth[0])
        if len(truth[0]) and self._labels_left % _SHORTEST_TRIAL == 0:
            self._judge(rival)

    def _judge(self, rival: AutoEvidence) -> None:
        if self._labels_left == 0 and self._log_odds > 0:
            self._evidence = rival
        if self._labels_left == 0 or self._log_odds < _LOST_LOG_ODDS:
            self._rival, self._log_odds, self._labels_left = None, 0.0, 0

    def retire_class(self, y: Hashable) -> None:
        super().retire_class(y)
        if self._rival:
            self._rival.drop_class(self._labels[y])

    @property
    def nbytes(self) -> int:
        return super().nbytes + (self._rival.nbytes if self._rival else 0)

    def export(self) -> dict[str, Any]:
        trial = self._rival and [self._rival.export(), self._log_odds, self._labels_left]
        return super().export() | {"trial": trial}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        super().restore(learnt)
        if learnt["trial"]:
            rival, self._log_odds, self._labels_left = learnt["trial"]
            self._rival = AutoEvidence(self._evidence.counting)
            self._rival.restore(rival, self._fields.known, self.classes_)
