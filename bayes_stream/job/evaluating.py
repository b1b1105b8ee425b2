"""Scoring a job on labelled files, from which it learns nothing."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, compress
from typing import Any, cast

import numpy as np

from bayes_stream.formats.reading.names import comparable, field_form
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.formats.state import StateError
from bayes_stream.job.predicting import chunks_in, settings_of
from bayes_stream.learner.answers import forecasts_for
from bayes_stream.learner.events import Batch, Event, Rejection
from bayes_stream.learner.intake.classes import TagSets
from bayes_stream.learner.intake.columns import at, grouped
from bayes_stream.learner.intake.fields import Intake
from bayes_stream.learner.intake.layout import lacks
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.quality import evaluation
from bayes_stream.learner.quality.evaluation import Trial
from bayes_stream.learner.serving import Served
from bayes_stream.models.base import ABSENT
from bayes_stream.models.regression.numeric import MEAN, STDDEV

_AT_ONCE = 10_000


class _Candidate:
    """One job's trials, by the number of their record. Rows are read as the job would read them."""

    def __init__(self, served: Served, key: str | None) -> None:
        self._served, self._key, self.classifies = served, key, served.recipe.model.classifies
        self._parser = Parser(served.layout, served.recipe.model)
        self._batches: dict[str, list[Batch]] = defaultdict(list)  # whose places are numbers
        self._places: list[str] = []
        self._unknown: dict[str, str] = {}  # classes that the job lacks, as first spelt
        self.trials: dict[int, Trial] = {}
        self.unlabelled = self.unreadable = self.learnt = 0
        self.first_error: str | None = None

    def add(self, chunk: Chunk) -> None:
        (keys, events), first = self._parser.parse(chunk), len(self._places)
        self._places += chunk.whole_places
        for number, event in enumerate(events, first):
            event.place = number  # type: ignore[union-attr]
        for key, indices in grouped(keys).items():
            batch = Batch("", list(at(events, indices)), self._parser.untyped(chunk.conventions))
            self._batches[self._key or key].append(batch)

    def _fail(self, number: Any, reason: str) -> None:
        self.first_error = self.first_error or f"{self._places[number]}: {reason}"

    def _score(self, key: str, batches: list[Batch]) -> None:
        try:
            learner = self._served.learner(self._served.known(key))
        except StateError:
            raise
        except ValueError as error:
            for event in self._labelled(batches, Intake(self._served.recipe.model)):
                self._fail(event.place, str(error))
                self.trials[int(event.place)] = Trial(event.label, None)
            return
        intake = Intake(learner.model, copy.deepcopy(learner.intake.known))
        judge = self._of_classes if self.classifies else self._of_numbers
        judge = self._of_tags if learner.model.has_tags else judge
        for some in map(list, batched(self._labelled(batches, intake), _AT_ONCE, strict=False)):
            self.trials.update(zip([int(event.place) for event in some], judge(learner, some)))
            self.learnt += learner.recall.count_learnt(some)

    def _labelled(self, batches: list[Batch], intake: Intake) -> list[Event]:
        """The records, each under its last label."""
        for batch in batches:
            intake.take(batch, lambda _: None, batches)
        records, by_id, early = [], dict[str | None, Event](), {}
        for event in (event for batch in batches for event in batch.events):
            if type(event) is Rejection:
                self._fail(event.place, event.reason)
                self.unreadable += 1
            elif type(event) is Event and event.x is None:
                if event.id in by_id:
                    by_id[event.id].label = event.label
                else:
                    early[event.id] = event.label
            elif type(event) is Event:
                event.label = early.pop(event.id, None) if event.label is None else event.label
                by_id[event.id] = event
                records.append(event)
        self.unlabelled += sum(event.label is None for event in records)
        return [event for event in records if event.label is not None]

    def _of_classes(self, learner: Learner, events: list[Event]) -> Iterator[Trial]:
        """A class that the model lacks has the chance of a new one, as in a running job."""
        forecasts = forecasts_for(learner.model, events)
        names = learner.names
        classes = learner.classes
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

    def _of_tags(self, learner: Learner, events: list[Event]) -> Iterator[Trial]:
        """The chance is that of the whole list, as if its tags were independent."""
        said: Any = forecasts_for(learner.model, events)
        names, sets = learner.names, cast(TagSets, learner.classes)
        for event, chances, decided in zip(events, said.values, said.decided):
            columns = {tag: sets.tags.find(tag) for tag in sets.listed(str(event.label))}
            truth = sorted({tag if at is None else names[at] for tag, at in columns.items()})
            each = np.where(np.isin(names, truth), chances, 1 - chances)[chances != ABSENT]
            unknown = len(truth) - np.count_nonzero(np.isin(names, truth) & (chances != ABSENT))
            chance = each.prod() / (learner.counters["learned"] + 1) ** unknown
            best = names[chances.argmax()] if len(each) else None
            shown = best if best in truth else ", ".join(truth)
            yield Trial(
                shown, best, chances.max(initial=0), chance, (truth, [*compress(names, decided)])
            )

    def _of_numbers(self, learner: Learner, events: list[Event]) -> Iterator[Trial]:
        for event, row in zip(events, forecasts_for(learner.model, events).values.tolist()):
            yield Trial(event.label, row[MEAN] if np.isfinite(row[STDDEV]) else None, row[STDDEV])

    def figures(self) -> dict[str, Any]:
        while self._batches:
            self._score(*self._batches.popitem())
        trials = list(self.trials.values())
        if not any(trial.said is not None for trial in trials):
            field, names = self._served.layout.label or "label", self._parser.shapes.names
            is_missing = names and field_form(field) not in map(field_form, names)
            cause = f"the input has {lacks(field, names)}" if is_missing else self.first_error
            raise ValueError(f"there is nothing to score: {cause or 'no record has a label'}")
        counts = {name: getattr(self, name) for name in ("unlabelled", "unreadable", "first_error")}
        counts |= {"unanswered": sum(t.said is None for t in trials), "already_learnt": self.learnt}
        scores = evaluation.of_classes if self.classifies else evaluation.of_numbers
        scores = evaluation.of_tags if self._served.recipe.model.has_tags else scores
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
    candidates = [_Candidate(served, key) for served in jobs]
    if len({candidate.classifies for candidate in candidates}) > 1:
        raise ValueError("one job predicts classes and the other numbers, so they do not compare")
    for chunk in chunks_in(names, jobs[0], settings_of(jobs[0], reading)):
        for candidate in candidates:
            candidate.add(chunk)
    figures = candidates[0].figures()
    if against:
        figures["against"] = candidates[1].figures()
        shared = sorted(candidates[0].trials.keys() & candidates[1].trials.keys())
        figures["comparison"] = evaluation.compared(*(each.errors(shared) for each in candidates))
    return figures
