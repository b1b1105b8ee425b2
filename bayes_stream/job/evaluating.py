"""Scoring a job on labelled files, from which it learns nothing."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from bayes_stream.formats.reading.records import Chunk, comparable, field_form
from bayes_stream.job.predicting import chunks_in, settings_of
from bayes_stream.learner.answers import forecasts_for
from bayes_stream.learner.events import Event, Untyped
from bayes_stream.learner.intake.layout import lacks
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.quality import evaluation
from bayes_stream.learner.quality.evaluation import Trial
from bayes_stream.learner.serving import Served
from bayes_stream.models.base import ABSENT
from bayes_stream.models.regression.numeric import MEAN, STDDEV

_Row = tuple[int, str, str, Event, Untyped]  # a record's number, place, key, itself and its reading


class _Candidate:
    """One job's trials, by the number of their record. A label may be a row of its own."""

    def __init__(self, served: Served, key: str | None) -> None:
        self._served, self._key, self.classifies = served, key, served.recipe.model.classifies
        self._parser = Parser(served.layout, served.recipe.model)
        self._records: dict[tuple[str, str | None], _Row] = {}  # that wait for a label
        self._labels: dict[tuple[str, str | None], Any] = {}  # and the reverse
        self._unknown: dict[str, str] = {}  # classes that the job lacks, as first spelt
        self.trials: dict[int, Trial] = {}
        self.unlabelled = self.unreadable = self.learnt = 0
        self.first_error: str | None = None

    def add(self, chunk: Chunk, first: int) -> None:
        untyped, ready = self._parser.untyped(chunk.conventions), []
        rows = zip(chunk.whole_places, *self._parser.parse(chunk))
        for number, (place, key, event) in enumerate(rows, first):
            if not isinstance(event, Event):
                self._fail(place, getattr(event, "reason", "it is no record"))
                self.unreadable += 1
            elif row := self._joined((number, place, self._key or key, event, untyped)):
                ready.append(row)
        for _, alike in groupby(ready, itemgetter(4)):
            self._score(list(alike))

    def _joined(self, row: _Row) -> _Row | None:
        _, _, key, event, _ = row
        if event.x is None:
            if not (found := self._records.pop((key, event.id), None)):
                self._labels[key, event.id] = event.label
                return None
            found[3].label, self.unlabelled = event.label, self.unlabelled - 1
            row, event = found, found[3]
        elif event.label is None:
            event.label = self._labels.pop((key, event.id), None)
        if event.label is not None:
            return row
        self.unlabelled += 1
        if event.id is not None:
            self._records[key, event.id] = row
        return None

    def _fail(self, place: str, reason: str) -> None:
        self.first_error = self.first_error or f"{place}: {reason}"

    def _score(self, rows: list[_Row]) -> None:
        numbers, places, keys, events, (untyped, *_) = zip(*rows)
        errors: dict[int, str] = {}
        for learner, read in self._served.by_key(keys, events, untyped, errors):
            own = list(read.values())
            judge = self._of_classes if self.classifies else self._of_numbers
            self.trials.update(zip([numbers[index] for index in read], judge(learner, own)))
            self.learnt += learner.joiner.count_learnt(own)
        for index, reason in errors.items():
            self._fail(places[index], reason)
            self.trials[numbers[index]] = Trial(events[index].label, None)

    def _of_classes(self, learner: Learner, events: list[Event]) -> Iterator[Trial]:
        """A class that the model lacks has the chance of a new one, as in a running job."""
        forecasts, names, classes = (
            forecasts_for(learner.model, events),
            learner.names,
            learner.classes,
        )
        assert classes
        novelties = forecasts.novelty
        if novelties is None:
            novelties = np.full(len(events), 1 / (learner.counters["learned"] + 1))
        for event, chances, novelty in zip(events, forecasts.values, novelties.tolist()):
            label = classes.current(str(event.label))
            if (column := classes.find(label)) is None:
                truth, chance = self._unknown.setdefault(comparable(label), label), ABSENT
            else:
                truth, chance = names[column], chances[column]
            if len(chances) and chances[best := chances.argmax()] != ABSENT:
                yield Trial(truth, names[best], chances[best], chance if chance >= 0 else novelty)
            else:
                yield Trial(truth, None)

    def _of_numbers(self, learner: Learner, events: list[Event]) -> Iterator[Trial]:
        for event, row in zip(events, forecasts_for(learner.model, events).values.tolist()):
            yield Trial(event.label, row[MEAN] if np.isfinite(row[STDDEV]) else None, row[STDDEV])

    def figures(self) -> dict[str, Any]:
        trials = list(self.trials.values())
        if not any(trial.said is not None for trial in trials):
            field, names = self._served.layout.label or "label", self._parser.shapes.names
            is_missing = names and field_form(field) not in map(field_form, names)
            cause = f"the input has {lacks(field, names)}" if is_missing else self.first_error
            raise ValueError(f"there is nothing to score: {cause or 'no record has a label'}")
        counts = {name: getattr(self, name) for name in ("unlabelled", "unreadable", "first_error")}
        counts |= {"unanswered": sum(t.said is None for t in trials), "already_learnt": self.learnt}
        scores = evaluation.of_classes if self.classifies else evaluation.of_numbers
        return {"records": len(trials)} | scores(trials) | counts

    def errors(self, numbers: Sequence[int]) -> Any:
        return evaluation.errors_of([self.trials[number] for number in numbers], self.classifies)


def evaluate(
    folder: str,
    names: Sequence[str],
    against: str | None = None,
    key: str | None = None,
    reading: Mapping[str, Any] = {},
    allow_imports: bool = False,
) -> dict[str, Any]:
    jobs = [Served(path, allow_imports, follow=False) for path in filter(None, [folder, against])]
    candidates, count = [_Candidate(served, key) for served in jobs], 0
    if len({candidate.classifies for candidate in candidates}) > 1:
        raise ValueError("one job predicts classes and the other numbers, so they do not compare")
    for chunk in chunks_in(names, jobs[0], settings_of(jobs[0], reading)):
        for candidate in candidates:
            candidate.add(chunk, count)
        count += len(chunk.records)
    figures = candidates[0].figures()
    if against:
        figures["against"] = candidates[1].figures()
        shared = sorted(candidates[0].trials.keys() & candidates[1].trials.keys())
        figures["comparison"] = evaluation.compared(*(each.errors(shared) for each in candidates))
    return figures
