"""The interface that all naive Bayes models share."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress, filterfalse, repeat
from typing import Any, Self

import numpy as np
from river import base

from bayes_stream.compiled import Array
from bayes_stream.features import words
from bayes_stream.features.fields import TEXT_FIELD, Field, Fields, Record
from bayes_stream.features.packed import CATEGORY, NUMBER
from bayes_stream.formats.state import StateError
from bayes_stream.models.base import ABSENT, Accepted, Forecasts, Model, Turns, steps_of
from bayes_stream.models.checks import checked_weight, require
from bayes_stream.models.descriptions import as_key
from bayes_stream.models.naive_bayes.ahead import run_texts
from bayes_stream.models.naive_bayes.evidence import TURN, Evidence
from bayes_stream.models.naive_bayes.explaining import effects_in
from bayes_stream.models.naive_bayes.steps import STEP, PackedSteps, mark_parts, one_step, together
from bayes_stream.models.naive_bayes.table import readout
from bayes_stream.models.naive_bayes.table.layout import MAX_CLASSES

_FEW_TEXTS, _MOST_BEGINNINGS = 1000, 32
_NO_POSTERIORS = np.zeros((0, 0))


class NaiveBayes(Model, base.Classifier):
    """A classifier of texts and dicts that meets new words, fields and classes at any time."""

    half_life: float | None
    releases_gil = True
    adjustable: tuple[str, ...] = ("half_life", "stop_words", "max_words")

    def _start(self, fields: Fields, evidence: Evidence) -> None:
        self.classes_: list[Any] = []
        self._labels: dict[Hashable, int] = {}
        self._fields = fields
        self._evidence = evidence
        self._has_faded = self.half_life is not None
        self._beginnings: dict[Any, tuple[Fields, Evidence]] = {}  # shared with its copies
        self.takes_any_text, self.reads_bytes = fields.are_texts([""]), True
        self.field_type = {NUMBER: "number", CATEGORY: "category"}.get(fields.other_kind)

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def classifies(self) -> bool:
        return True

    @property
    def can_unlearn(self) -> bool:
        return not self._has_faded

    @property
    def vector_width(self) -> int:
        return self._fields.width

    @property
    def text_fields(self) -> Collection[str]:
        return self._fields.texts

    @property
    def labels_learnt(self) -> int:
        return round(sum(self.class_counts.values()))

    @property
    def nbytes(self) -> int:
        return self._evidence.shelf.nbytes

    @property
    def evicted_words(self) -> int:
        """How many words the memory cap has removed."""
        return self._evidence.evicted

    def learn_one(self, x: Record, y: Any, w: float = 1.0) -> None:
        """Learn that a text or a dict of features is of class `y`, with weight `w`."""
        self._run(self._step(x, y, checked_weight(w)), _NO_POSTERIORS)

    def unlearn_one(self, x: Record, y: Any, w: float = 1.0) -> None:
        """Take back `learn_one` with the same arguments."""
        if not self.can_unlearn:
            raise ValueError("a model with a half_life cannot unlearn: the record has faded")
        if y not in self._labels:
            raise ValueError(f"cannot unlearn a record of class {y!r}: none was learnt")
        self._run(self._step(x, y, -checked_weight(w)), _NO_POSTERIORS)

    def predict_proba_one(self, x: Record, **kwargs: Any) -> dict[Any, float]:
        """The probability of each class; empty while nothing has been learnt."""
        posteriors = np.empty((1, len(self.classes_)))
        posteriors.fill(ABSENT)
        self._run(self._step(x, None, 0.0), posteriors)
        row = posteriors.tolist()[0]
        if ABSENT in row:
            return {name: p for name, p in zip(self.classes_, row) if p != ABSENT}
        return dict(zip(self.classes_, row))

    def predict_learn_many(
        self,
        xs: Iterable[Record],
        ys: Iterable[Any] | None = None,
        weights: Sequence[float] | None = None,
    ) -> Array:
        """Each record's posterior from exactly the labels before it; columns are `classes_`.

        A record whose label is None is only predicted. A class has probability zero until its
        first label. If any record is refused, none is learnt.
        """
        return self._in_blocks(*steps_of(xs, ys, weights), absent=0.0).values

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        return self._in_blocks(xs, ys, weights, ABSENT)

    def accept_together(self, turns: Turns) -> Accepted:
        """The second half is the kernel's, so one thread may run it while another accepts more."""
        only_texts = self._fields.are_texts(turns.xs)
        parts, refused = turns.each(partial(NaiveBayes._accept, only_texts=only_texts))
        block = together(turns, parts, only_texts)
        widths = [len(model.classes_) for model in turns.models]

        def forecast() -> Forecasts:
            posteriors = np.full((len(turns.xs), max(widths)), ABSENT)
            self._run_together(turns, widths, block, posteriors)
            return self._forecasts(posteriors, block.steps)

        return Accepted(forecast, refused)

    def _accept(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float], only_texts: bool
    ) -> tuple[list[int], Any]:
        """The labels' columns, and the records packed or else the place of their text."""
        new = self._new_classes(ys, weights)
        if new and not (self.classes_ or self._fields.known):
            self._begin(next(compress(xs, weights)))
        fields = self._fields
        packed = fields.place_of_text(weights) if only_texts else fields.pack(xs, weights)
        self._add_classes(new)
        return list(map(self._labels.get, ys, repeat(-1))), packed

    def _begin(self, x: Record) -> None:
        """Take in the first record's fields, as the last copy to begin with them did."""
        names = self._fields.of(x)
        if names not in self._beginnings:
            (fields := self._fields.copy()).pack([x], [True])
            (evidence := self._evidence.copy()).widen(fields.known, ())
            if len(self._beginnings) >= _MOST_BEGINNINGS:
                self._beginnings.clear()
            self._beginnings[names] = fields, evidence
        else:
            fields, evidence = self._beginnings[names]
        self._fields, self._evidence = fields.copy(), evidence.copy()

    def _run_together(
        self, turns: Turns, widths: list[int], block: PackedSteps, posteriors: Array
    ) -> None:
        """One kernel call takes nearly all the steps. A model that needs Python ends its own."""
        models, taken = turns.models, np.zeros(len(widths), TURN)
        held = [model._evidence for model in models]
        taken["shelf"] = [evidence.shelf.address for evidence in held]
        taken["next"], taken["stop"] = turns.starts, turns.ends
        alone = [index for index, model in enumerate(models) if model._runs_alone]
        alone += (
            taken["stop"].searchsorted(np.flatnonzero(block.steps["weight"] < 0), "right").tolist()
        )
        taken["stop"][alone] = taken["next"][alone]
        self._evidence.take_turns(taken, block, posteriors, wary=True)
        for index in np.flatnonzero(taken["next"] != turns.ends).tolist():
            model, start = models[index], int(taken["next"][index])
            if start < 0:
                model._broke_off()
            rows = slice(max(start, ~start), turns.ends[index])
            own = posteriors[rows, : widths[index]].copy()
            names = model._fields.known, model.classes_
            model._run(PackedSteps(block.packed, block.steps[rows], *names), own)
            posteriors[rows, : widths[index]] = own

    @property
    def _runs_alone(self) -> bool:
        return False

    def _broke_off(self) -> None:
        """Called when its kernel has, as labels did not fit."""

    def _in_blocks(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float], absent: float
    ) -> Forecasts:
        """Records are all packed before any is learnt, unless they are texts, which all fit."""
        if len(xs) > _FEW_TEXTS and self._fields.are_texts(xs):
            self._add_classes(self._new_classes(ys, weights))
            steps, posteriors = self._steps(ys, weights), np.empty((len(xs), len(self.classes_)))
            block_of = partial(self._text_block, xs, weights, steps)
            done = run_texts(xs, block_of, self._run, lambda: self._evidence, posteriors)
        else:
            steps = (block := self._block(xs, ys, weights)).steps
            self._run(block, posteriors := np.full((len(xs), len(self.classes_)), ABSENT))
            done = iter([posteriors])
        for rows in done:
            if absent > ABSENT:
                np.maximum(rows, absent, out=rows)
        return self._forecasts(posteriors, steps)

    def _text_block(
        self, texts: Sequence[str], weights: Sequence[float], steps: Array, rows: slice
    ) -> PackedSteps:
        packed = self._fields.pack(texts[rows], weights[rows])
        mark_parts(steps[rows], packed.ends)
        return PackedSteps(packed, steps[rows], self._fields.known.copy(), self.classes_)

    def _forecasts(self, posteriors: Array, steps: Array) -> Forecasts:
        novelty = steps["novelty"].copy() if self.knows_novelty else None
        return Forecasts(posteriors, steps["unseen"].copy(), novelty=novelty)

    def _run(self, block: PackedSteps, posteriors: Array) -> None:
        self._evidence.run(block, 0, len(block.steps), posteriors)

    def _block(
        self,
        xs: Sequence[Record],
        ys: Sequence[Any],
        weights: Sequence[float],
        first: Sequence[Any] = (),
    ) -> PackedSteps:
        """Any new classes among the `first` come before the others."""
        new = self._new_classes(
            *([*first, *ys], [*repeat(1, len(first)), *weights]) if first else (ys, weights)
        )
        packed = self._fields.pack(xs, weights)
        self._add_classes(new)
        mark_parts(steps := self._steps(ys, weights), packed.ends)
        return PackedSteps(packed, steps, self._fields.known, self.classes_)

    def _step(self, x: Record, y: Any, weight: float) -> PackedSteps:
        """A block of one. For a class that is known, it spares NumPy's fixed costs."""
        if (label := self._labels.get(y, -1)) < 0 and weight:
            return self._block((x,), (y,), (weight,))
        packed = self._fields.pack((x,), (weight,))
        steps = one_step(packed.ends[0], label, weight)
        return PackedSteps(packed, steps, self._fields.known, self.classes_)

    def _steps(self, ys: Sequence[Any], weights: Sequence[float]) -> Array:
        steps = np.zeros(len(ys), STEP)
        steps["label"] = np.fromiter(map(self._labels.get, ys, repeat(-1)), np.int64, len(ys))
        steps["weight"] = np.fromiter(weights, float, len(ys))
        return steps

    def _new_classes(self, ys: Sequence[Any], weights: Sequence[float]) -> list[Hashable]:
        new = [*filterfalse(self._labels.__contains__, dict.fromkeys(compress(ys, weights)))]
        if len(self.classes_) + len(new) > MAX_CLASSES:
            raise ValueError(f"more than {MAX_CLASSES:,} classes; is the label really a class?")
        for name in new:
            require(name is not None and name == name, "a label", name, "a class")
            self.check(None, name)
        return new

    def _add_classes(self, names: Iterable[Hashable]) -> None:
        for name in names:
            self._labels[name] = len(self.classes_)
            self.classes_.append(name)

    def check(self, x: Any, y: Any) -> None:
        if x is not None:
            self._fields.check(x)

    def retire_class(self, y: Hashable) -> None:
        """Forget a class. It keeps its column, at zero, and starts afresh if it comes back."""
        if y not in self._labels:
            raise ValueError(f"cannot retire {y!r}: the classes are {self.classes_!r:.200}")
        for evidence in self._all_evidence:
            evidence.drop_class(self._labels[y])

    @property
    def _all_evidence(self) -> Sequence[Evidence]:
        return [self._evidence]

    def rename_class(self, old: Hashable, new: Hashable) -> None:
        """If `new` is another class, they are merged, and `old` is left as if it was retired."""
        if old not in self._labels:
            raise ValueError(f"cannot rename {old!r}: the classes are {self.classes_!r:.200}")
        if old in self.expected_classes:
            raise ValueError(f"cannot rename {old!r}: the model's priors name it")
        if new not in self._labels:
            self._labels[new] = column = self._labels.pop(old)
            self.classes_[column] = new
        elif new != old:
            for evidence in self._all_evidence:
                evidence.widen(self._fields.known, self.classes_)
                evidence.merge_class(self._labels[old], self._labels[new])

    def erase_one(self, x: Record, y: Any, w: float = 1.0) -> None:
        """As `unlearn_one`, and no spelling of a word that only this record had is kept.

        That also holds under a half-life, though there its other words are left to fade.
        """
        super().erase_one(x, y, w)
        self.erase_words(x, 0.0 if y is None or (w and self.can_unlearn) else w or 1.0)

    def erase_words(self, x: Record, weight: float) -> None:
        """Remove the words that count for nothing, or only for this record at such a weight."""
        for evidence in self._all_evidence:
            evidence.erase(self._fields.pack([x], [0]), weight)

    @property
    def class_counts(self) -> dict[Any, float]:
        """The weight of the records learnt for each class."""
        table = self._evidence.table
        weights = table.class_weights / table.tally["scale"]
        return {name: w for name, w in zip(self.classes_, weights.tolist()) if w}

    def counts(self, field: str = TEXT_FIELD) -> dict[str, dict[Any, float]]:
        """The non-zero counts of a field, by word or category and then by class."""
        return readout.counts(self._evidence.table, self._places(field), self.classes_)

    def top_words(self, count: int = 10) -> dict[Any, list[str]]:
        """For each class, the words or categories that most set it apart."""
        return readout.top_words(self._evidence.table, self._fields.known, self.classes_, count)

    def _places(self, name: str) -> list[int]:
        return [index for index, field in enumerate(self._fields.known) if field.name == name]

    def explain_one(self, x: Record, y: Any = None) -> dict[str, float]:
        """What each word or field adds to the log odds of the best class against the second.

        The largest come first. A negative one speaks for the second class. Given a class `y`, it
        is that one against the mean of all the others.
        """
        posterior = NaiveBayes.predict_proba_one(self, x)
        if len(posterior) < 2:
            return {}
        best, *others = sorted(posterior, key=lambda name: (name != y, -posterior[name]))
        columns = [self._labels[name] for name in (best, *(others[:1] if y is None else others))]
        return effects_in(self._fields.pack([x], [0]), self._fields.known, self._evidence, columns)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        twin.classes_, twin._labels = self.classes_.copy(), self._labels.copy()
        twin._fields, twin._evidence = self._fields.copy(), self._evidence.copy()
        return twin

    def export(self) -> dict[str, Any]:
        return {
            "tokeniser": words.REVISION,
            "classes": self.classes_,
            "has_faded": self._has_faded,
            "fields": [field._asdict() for field in self._fields.known],
            "evidence": self._evidence.export(),
        }

    def restore(self, learnt: Mapping[str, Any]) -> None:
        if learnt["tokeniser"] != words.REVISION:
            raise StateError(
                f"the model's words were cut by revision {learnt['tokeniser']} of the tokeniser,"
                f" and this bayes-stream has revision {words.REVISION}. Upgrade to go on."
            )
        self._has_faded |= learnt.get("has_faded", False)
        self._add_classes(map(as_key, learnt["classes"]))
        for field in learnt["fields"]:
            self._fields.add(Field(**field))
        self._evidence.restore(learnt["evidence"], self._fields.known, self.classes_)
