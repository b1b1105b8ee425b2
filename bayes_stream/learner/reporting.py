"""Reports on many learners at once."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from bayes_stream.formats.reports import RATIOS, WHOLES, Reports
from bayes_stream.learner.learner import STANDING, Learner

ModelFigures = tuple[int, int, dict[str, Any]]  # its evicted words, its size, and details
_REPORTED = np.array([WHOLES.index(name) for name in STANDING if name in WHOLES])
_COUNTED_LAST = "records", "labels", "learned", "reviews"
_AFTER_SCORING = np.array([*map(WHOLES.index, (*_COUNTED_LAST, "improvements"))])
_counted_last = itemgetter(*_COUNTED_LAST)
_SCORED, _CORRECT = WHOLES.index("scored"), WHOLES.index("correct")
_ACCURACY, _RECENT_ACCURACY = RATIOS.index("accuracy"), RATIOS.index("recent_accuracy")
_EVICTED, _SIZE = WHOLES.index("evicted_words"), WHOLES.index("state_bytes")


def model_figures(model: Any) -> ModelFigures:
    return model.evicted_words, model.nbytes, model.figures()


def reports_on(
    learners: Sequence[Learner],
    standings: Any,
    rejects: Sequence[Any],
    models: Sequence[ModelFigures],
    scheduled: bool = False,
    brief: bool = False,
) -> Reports:
    """From how each stood when it had joined its last events and its model had learnt them, and
    from its scores now. They carry the drift events that no report has yet."""
    reports, counts = Reports.blank([learner.key for learner in learners], scheduled), []
    for index, (learner, rejected, (_, _, details)) in enumerate(zip(learners, rejects, models)):
        own, alarms = learner.counters, learner.alarms
        counts.append((*_counted_last(own), alarms.improvements))
        if (
            details
            or rejected
            or learner.refused
            or alarms.counts
            or alarms.improvements
            or alarms.fields
        ):
            reports.details[index] = (
                details
                | alarms.of_fields()
                | {
                    "rejects": learner.rejects_with(rejected),
                    "alarms": alarms.counts.copy(),
                    "drift": alarms.news(),
                }
            )
    evicted, sizes, _ = zip(*models)
    reports.wholes[_REPORTED] = np.asarray(standings).T[: len(_REPORTED)]
    reports.wholes[_AFTER_SCORING] = np.array(counts).T
    reports.wholes[_EVICTED] = evicted
    reports.wholes[_SIZE] += sizes
    names = None if brief else [learner.names for learner in learners]
    learners[0].scores.fill([learner.scores for learner in learners], reports, names)
    if learners[0].alarms.review:
        _allow_for_review(reports, [learner.alarms.review for learner in learners])
    return reports


def _allow_for_review(reports: Reports, reviews: Sequence[Any]) -> None:
    for index, review in enumerate(reviews):
        if scored := reports.wholes[_SCORED, index]:
            unlabelled, expected = review.beyond_labels()
            right = reports.wholes[_CORRECT, index] + expected
            reports.ratios[_ACCURACY, index] = right / (scored + unlabelled)
            earlier = reports.ratios[_RECENT_ACCURACY, index]
            reports.ratios[_RECENT_ACCURACY, index] = review.recent_accuracy(scored, earlier)


def reports_now(learners: Sequence[Learner], brief: bool = False, standings: Any = None) -> Reports:
    if standings is None:
        standings = [learner.standing() for learner in learners]
    for learner in learners:
        learner.unreported = False
    rejects = [learner.rejects.counts for learner in learners]
    models = [model_figures(learner.model) for learner in learners]
    return reports_on(learners, standings, rejects, models, brief=brief)


def report_on(learner: Learner) -> dict[str, Any]:
    return next(reports_now([learner]).rows())
