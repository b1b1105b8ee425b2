"""Many keys' steps at once: one kernel call to predict and learn them, and a few to score them.

A round has at most one turn of each key, so each key's results are as if it were alone.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, compress
from operator import itemgetter
from typing import Any, cast

import numpy as np

from bayes_stream.compiled import quietly
from bayes_stream.learner.intake.joining import Step
from bayes_stream.learner.learner import Turn, Work
from bayes_stream.learner.output import Output, forecast_columns, predictions_of
from bayes_stream.learner.quality.drift import ANSWER, MISS, Change
from bayes_stream.learner.quality.judging import Judged, Steps
from bayes_stream.learner.quality.review import ACT, Review, routes_of
from bayes_stream.learner.reporting import model_figures, reports_on
from bayes_stream.models.base import Turns
from bayes_stream.overlap import overlapped

_STEPS = 1000  # in a round, roughly
_ENDED: Any = object()


@quietly
def take_turns(work: Iterable[Work], out: Output | None = None, threaded: bool = False) -> None:
    """Do each key's work. With no `out`, as in a replay, there are no predictions or reports."""
    waiting = deque(work)
    while waiting:
        queue, waiting = waiting, deque()
        for round in (overlapped if threaded else map)(_Round.forecast, _rounds(queue, waiting)):
            round.finish(out)


def _rounds(queue: deque[Work], waiting: deque[Work]) -> Iterator[_Round]:
    """Keys with more turns come first again, as their models are in the processor's cache."""
    while queue:
        turns, going_on, size = [], [], 0
        while queue and size < _STEPS:
            if (turn := next(work := queue.popleft(), _ENDED)) is None:
                waiting.append(work)
            elif turn is not _ENDED:
                turns.append(turn)
                going_on.append(work)
                size += len(turn.steps)
        queue.extendleft(reversed(going_on))
        if turns:
            yield _Round(turns)


class _Round:
    def __init__(self, turns: list[Turn]) -> None:
        self._turns, self._learners = turns, [turn.learner for turn in turns]
        self._model = self._learners[0].model
        steps: list[Step] = []
        ys: list[Any] = []
        ends = []
        for turn in turns:
            steps += turn.steps
            ends.append(len(steps))
            if classes := turn.learner.classes:
                values: Any = classes.values
                ys += [values[step.label] if step.weight else None for step in turn.steps]
            else:
                ys += [step.label if step.weight else None for step in turn.steps]
        self._steps, models = Steps.of(steps, ends), [learner.model for learner in self._learners]
        self._xs = [event.x for event in self._steps.events]
        has_vectors = any(learner.intake.known.vector_width for learner in self._learners)
        xs = [event.features for event in self._steps.events] if has_vectors else self._xs
        asked = Turns(models, ends, xs, ys, self._steps.weights.tolist())
        self._forecast, self._refused = self._model.accept_together(asked)
        if self._refused:
            for row in self._refused:
                steps[row] = Step(steps[row].event, predicted=False)
            self._steps = Steps.of(steps, ends)
        self._listed = steps
        if self._model.classifies:
            self._steps.classes[:] = [len(model.classes_) for model in models]

    def forecast(self) -> _Round:
        self._forecasts = self._forecast()
        self._due = [turn for turn in self._turns if turn.standing]
        self._of_models = [model_figures(turn.learner.model) for turn in self._due]
        return self

    def finish(self, out: Output | None) -> None:
        steps, learners = self._steps, self._learners
        for row, reason in self._refused.items():
            turn = self._turns[steps.ends.searchsorted(row, "right")]
            turn.learner.refuse(steps.events[row], turn.source, reason)
        judged = learners[0].scores.judge(
            [each.scores for each in learners], steps, self._forecasts
        )
        # Before each step, and after the last: the predictions, the labels, and those learnt.
        sums = np.zeros((3, len(steps.events) + 1), np.int64)
        sums[0, 1:] = steps.predicted
        sums[1, 1:] = steps.scored
        sums[2, 1:] = np.sign(steps.weights)
        sums = sums.cumsum(axis=1)
        self._routes: Any = None
        self._sure_changes: dict[str, list[tuple[int, Change]]] = {}
        before = self._watch_and_count(self._review(judged, out), sums)
        if out is None:
            return
        out.totals.update(judged.totals)
        if sums[0, -1]:
            self._write(out, sums, before)
        if due := self._due:
            figures = [turn.standing for turn in due], [turn.rejects for turn in due]
            reporting = [turn.learner for turn in due]
            out.reports.append(reports_on(reporting, *figures, self._of_models, scheduled=True))

    def _review(self, judged: Judged, out: Output | None) -> Judged:
        """Route the predictions, and watch the errors of sure ones. Returns the other errors."""
        steps, learners, confidences = self._steps, self._learners, judged.confidences
        if (policy := learners[0].policy).min_confidence is None or confidences is None:
            return judged
        keys = np.array([each.key for each in learners], object).repeat(np.diff([0, *steps.ends]))
        routes = routes_of(policy, keys.tolist(), [e.id for e in steps.events], confidences)
        for row in steps.held_rows(predicted=True):
            steps.held[row].route = int(routes[row])
        for row in steps.held_rows(predicted=False):
            routes[row] = steps.held[row].route
        self._routes, right = routes, np.full(len(routes), -1.0)
        right[rows := judged.judged] = judged.misses < 0
        is_sure = confidences[rows] >= policy.min_confidence
        watched = is_sure & ((routes[rows] != ACT) | steps.predicted[rows])
        sure_rows, sure_misses = rows[watched], judged.misses[watched].astype(MISS)
        for learner, start, stop in zip(learners, [0, *steps.ends], steps.ends):
            own, review = slice(start, stop), cast(Review, learner.alarms.review)
            unlabelled, expected = review.beyond_labels()
            review.add(routes[own], confidences[own], steps.predicted[own], right[own])
            reviews = int(np.count_nonzero(steps.predicted[own] & (routes[own] != ACT)))
            learner.counters["reviews"] += reviews
            if out:
                more = np.subtract(review.beyond_labels(), (unlabelled, expected)).tolist()
                out.totals.update(dict(zip(("unlabelled", "expected"), more)), reviews=reviews)
            first, last = sure_rows.searchsorted([start, stop])
            changes = learner.alarms.sure_errors.watch(sure_misses[first:last].tobytes())
            self._sure_changes[learner.key] = [(sure_rows[first + c.at], c) for c in changes]
        return judged._replace(judged=rows[~is_sure], misses=judged.misses[~is_sure])

    def _watch_and_count(self, judged: Judged, sums: Any) -> list[tuple[int, int]]:
        """Returns how many records each key had predicted before, and labels it had learnt."""
        steps, classifies, before = self._steps, self._model.classifies, []
        records = list(compress(self._xs, steps.predicted.tolist()))
        predicted_rows = steps.predicted.nonzero()[0]
        watches_itself = self._model.findings is not None
        misses, answers = judged.misses.astype(MISS).tobytes(), judged.answers.tobytes()
        places = judged.judged.searchsorted(steps.ends), judged.answered.searchsorted(steps.ends)
        ends = zip(
            steps.ends.tolist(), *(each.tolist() for each in (*places, *sums[:, steps.ends]))
        )
        miss, answer = MISS.itemsize, ANSWER.itemsize
        last = (0,) * 6
        for learner, now in zip(self._learners, ends):
            alarms, counters = learner.alarms, learner.counters
            own, found = records[last[3] : now[3]], self._sure_changes.get(learner.key, [])
            if watches_itself:
                found += _findings(learner.model, last[0], now[0])
            else:
                for change in alarms.errors.watch(misses[miss * last[1] : miss * now[1]]):
                    found.append((judged.judged[last[1] + change.at], change))
                for change in alarms.shifts.watch(answers[answer * last[2] : answer * now[2]]):
                    found.append((judged.answered[last[2] + change.at], change))
                for change in alarms.watch_fields(own) if learner.intake.known.columns else ():
                    found.append((predicted_rows[last[3] + change.at], change))
            if found:
                alarms.note(
                    self._placed(found, sums[0] - last[3]), own * classifies, counters["records"]
                )
            elif classifies:
                alarms.words.add(own)
            if not (classifies or watches_itself):
                alarms.note_points(self._listed[last[0] : now[0]])
            before.append((counters["records"] - last[3], counters["learned"] - last[5]))
            counters["records"] += now[3] - last[3]
            counters["labels"] += now[4] - last[4]
            counters["learned"] += now[5] - last[5]
            last = now
        return before

    def _placed(
        self, found: list[tuple[int, Change]], records_before: Any
    ) -> list[tuple[int, int | None, Change]]:
        return [
            (int(records_before[row + 1]), self._steps.events[row].time, change)
            for row, change in sorted(found, key=itemgetter(0))
        ]

    def _write(self, out: Output, sums: Any, before: list[tuple[int, int]]) -> None:
        steps, learners = self._steps, self._learners
        (rows,) = steps.predicted.nonzero()
        whose = steps.ends.searchsorted(rows, "right")
        records = list(compress(steps.events, flags := steps.predicted.tolist()))
        lists = [learner.names for learner in learners]
        names = list(chain.from_iterable(lists))
        firsts = np.array([0, *accumulate(map(len, lists))])[whose]
        columns = forecast_columns(
            self._model, names, firsts[:, None], self._forecasts, rows, out.top
        )
        if self._model.has_tags:
            sets: list[Any] = [learners[at].classes for at in whose.tolist()]
            spelt = zip(records, sets, compress(steps.labels, flags))
            columns["label"] = [None if e.label is None else own.spelt(n) for e, own, n in spelt]
        elif self._model.classifies:
            given = zip(records, firsts.tolist(), compress(steps.labels, flags))
            columns["label"] = [None if e.label is None else names[at + n] for e, at, n in given]
        else:
            columns["label"] = np.array([event.label for event in records], float)
        if self._routes is not None:
            columns["needs_review"] = self._routes[rows] != ACT
        predicted, learned = np.array(before)[whose].T
        columns["sequence"], columns["learned"] = predicted + sums[0, rows], learned + sums[2, rows]
        keys = list(map([learner.key for learner in learners].__getitem__, whose.tolist()))
        out.predictions.append(predictions_of(keys, records, columns, out.kept))


def _findings(model: Any, start: int, stop: int) -> Iterator[tuple[int, Change]]:
    """By their rows in the round, where its steps are these."""
    for step, signal, alarm, before, after, ago, chance in model.findings if stop > start else ():
        yield start + step, Change(step, signal, alarm, before, after, {}, ago, chance)
