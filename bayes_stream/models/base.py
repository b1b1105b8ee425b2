"""What every model offers to the stream, and models as bytes."""

import abc
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bayes_stream import migrations
from bayes_stream.arrays import padded
from bayes_stream.compiled import Array
from bayes_stream.formats import state
from bayes_stream.models.checks import checked_weight, require
from bayes_stream.models.descriptions import Described, build

ABSENT = -1.0  # in a forecast, the probability of a class that the model does not know
ANY_OTHER = ""  # the name under which the doubt about a lone class is listed


class Forecasts(NamedTuple):
    """What a model said of each record before it learnt from it."""

    values: Array  # a row of probabilities by class, or of a mean, a stddev and a log density
    unseen: Array | None = None  # the share of the record's words that were new
    posteriors: Array | None = None  # a row of probabilities by hypothesis
    novelty: Array | None = None  # the chance that it is of no class seen so far
    decided: Array | None = None  # a row of booleans by tag


class Finding(NamedTuple):
    """Something that a model has noticed, and that its key's next report is to say."""

    step: int
    signal: str
    alarm: bool
    before: float = 0.0
    after: float = 0.0
    labels_ago: int | None = None  # since it began
    probability: float | None = None


class Turns(NamedTuple):
    """The steps of several models with the same settings, one model's after another's."""

    models: Sequence[Any]
    ends: list[int]
    xs: Sequence[Any]
    ys: Sequence[Any]
    weights: Sequence[float]

    @property
    def starts(self) -> list[int]:
        return [0, *self.ends[:-1]]

    def each(self, take: Callable[..., Any]) -> tuple[list[tuple[range, Any]], dict[int, str]]:
        """What `take` makes of each model and its steps, by their rows; and why any is refused.

        Parsing cannot foresee every refusal: a user's function may fail on a late label.
        """
        taken, refused, (xs, ys, weights) = [], {}, self[2:]

        def attempt(model: Model, start: int, stop: int) -> None:
            part = take(model, xs[start:stop], ys[start:stop], weights[start:stop])
            taken.append((range(start, stop), part))

        for model, start, stop in zip(self.models, self.starts, self.ends):
            try:
                if start < stop:
                    attempt(model, start, stop)
            except ValueError:
                for row in range(start, stop):
                    try:
                        attempt(model, row, row + 1)
                    except ValueError as error:
                        refused[row] = str(error)
        return taken, refused


class Accepted(NamedTuple):
    forecast: Callable[[], Forecasts]  # with a row for each step, and the widest model's columns
    refused: dict[int, str]  # by row


def _stacked(parts: list[tuple[range, Forecasts]], count: int, width: int) -> Forecasts:
    whole: list[Any] = [np.full((count, width), ABSENT), None, None, None, None]
    for rows, part in parts:
        whole[0][rows.start : rows.stop, : part.values.shape[1]] = part.values
        if part.decided is not None:
            part = part._replace(decided=padded(part.decided, len(rows), width))
        for index, column in enumerate(part[1:], 1):
            if column is not None:
                if whole[index] is None:
                    whole[index] = np.zeros((count, *column.shape[1:]), column.dtype)
                whole[index][rows.start : rows.stop] = column
    return Forecasts(*whole)


class Model(Described, abc.ABC):
    """A model that can run per key in a job: it works in blocks and its state is plain data."""

    classes_: list[Any]  # of a model that classifies: the columns of its forecasts

    # What it can do
    knows_novelty = False  # whether its forecasts have that
    takes_any_text = False  # whether a record that is a string needs no `check`
    takes_vectors = False
    is_exchangeable = False  # whether the evidence for it is the same in any order of labels
    reads_booleans = False  # as the labels 1 and 0
    decides = False  # whether its findings hold a decision
    findings: Sequence[Finding] | None = None  # those of its last steps, if it watches for any
    has_tags = False  # whether a label is a set of classes, and its forecasts have `decided`
    embed: str | None = None  # the encoder that gives its records their vectors
    reads_bytes = False  # as a text, in a field that might have been a category
    releases_gil = False  # in the second half of `accept_together`
    is_settled = True  # if not, its next prediction begins with some learning that was put off
    field_type: str | None = None  # "number" or "category", if all its fields must be

    @abc.abstractmethod
    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        """Predict each record, then learn it with its weight: 0 does not, and -1 unlearns."""

    def accept_together(self, turns: Turns) -> Accepted:
        """`step_many` for some copies of this model, in two halves. Only this one may refuse."""
        parts, refused = turns.each(type(self).step_many)
        width = max(len(model.classes_) for model in turns.models) if self.classifies else 3
        forecasts = _stacked(parts, len(turns.xs), width)
        return Accepted(lambda: forecasts, refused)

    def check(self, x: Any, y: Any) -> None:
        """Raise ValueError if the model would refuse this record or label. Either may be None."""

    @abc.abstractmethod
    def export(self) -> dict[str, Any]:
        """What it has learnt, as plain data and arrays, which may be its own."""

    @abc.abstractmethod
    def restore(self, learnt: Mapping[str, Any]) -> None:
        """Take on a copy of what a model with the same settings exported."""

    @property
    @abc.abstractmethod
    def labels_learnt(self) -> int:
        """How many labels it holds, by weight."""

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it takes."""
        return 1 << 16

    @property
    def classifies(self) -> bool:
        """Whether labels are classes rather than numbers."""
        return False

    @property
    def expected_classes(self) -> list[Any]:
        """Classes that its settings name, whether or not it has met them."""
        return []

    @property
    def hypothesis_names(self) -> list[str]:
        """The columns of its forecasts' `posteriors`, if it weighs hypotheses."""
        return []

    @property
    def evicted_words(self) -> int:
        return 0

    @property
    def needs_features(self) -> bool:
        """Whether a record must have more than a label."""
        return True

    @property
    def fields_read(self) -> Collection[str] | None:
        """The only fields of a record that it looks at, or None if it may look at any."""
        return None

    @property
    def vector_width(self) -> int:
        return 0

    @property
    def text_fields(self) -> Collection[str]:
        """Those that it has learnt words from."""
        return ()

    @property
    def can_unlearn(self) -> bool:
        return False

    def retire_class(self, y: Any) -> None:
        raise ValueError("this model cannot forget a class")

    def rename_class(self, old: Any, new: Any) -> None:
        raise ValueError("this model cannot rename a class")

    def erase_one(self, x: Any, y: Any, w: float = 1.0) -> None:
        """Unlearn a record if it can, and keep nothing that only that record held.

        `y` is None if it is not learnt now, and `w` is zero if its weight is not known.
        """
        if y is not None and w and self.can_unlearn:
            self.step_many([x], [y], [-w])

    def explain_one(self, x: Any) -> dict[str, float] | None:
        """What each word or field adds to its answer, if it can say."""
        return None

    def top_words(self, count: int = 10) -> dict[Any, list[str]]:
        """For each class, the words or categories that most set it apart."""
        return {}

    def figures(self) -> dict[str, Any]:
        """Its own fields of a report."""
        if not (names := self.hypothesis_names):
            return {}
        posterior = dict(zip(names, self.posterior.values()))  # type: ignore[attr-defined]
        return {"posterior": posterior, "leading": max(posterior, key=posterior.__getitem__)}

    @property
    def coefficient_stddevs(self) -> dict[str, float]:
        return {}

    @property
    def coefficients_by_term(self) -> dict[str, float]:
        return {}

    def forget_records(self) -> None:
        """Let go of any single records that it keeps, but not of what it learnt from them."""

    def fresh(self) -> Self:
        """A model with the same settings that has learnt nothing."""
        return type(self)(**self.settings())

    def copy(self) -> Self:
        """A model with the same settings and state, which goes its own way."""
        return _revive(type(self), self.settings(), self.export())  # type: ignore[return-value]

    def to_bytes(self) -> bytes:
        """Its settings and state, for `load_model`."""
        return state.dump({"model": self.description(), "learnt": self.export()})

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (type(self), self.settings(), self.export())


def _revive(kind: type[Model], settings: dict[str, Any], learnt: dict[str, Any]) -> Model:
    model = kind(**settings)
    model.restore(learnt)
    return model


def load_model(data: bytes, allow_imports: bool = False) -> Model:
    """The model that `to_bytes` stored. One that names a function needs `allow_imports`."""
    stored = migrations.model_bytes(state.load(data), state.version_of(data))
    model: Model = build(stored["model"], allow_imports)
    model.restore(stored["learnt"])
    return model


def steps_of(
    xs: Iterable[Any], ys: Iterable[Any] | None, weights: Sequence[float] | None
) -> tuple[list[Any], list[Any], list[float]]:
    """The arguments of `predict_learn_many` as those of `step_many`."""
    if hasattr(xs, "columns") and hasattr(xs, "iloc"):  # pandas, which iterates over column names
        xs = xs.to_dict("records")  # type: ignore[attr-defined]
    by_row = not (isinstance(xs, str | Mapping) or hasattr(xs, "columns"))
    require(by_row, "xs", xs, "a list of records")
    records = xs.tolist() if isinstance(xs, np.ndarray) else list(xs)
    labels = [None] * len(records) if ys is None else ys
    labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    require(len(labels) == len(records), "the number of labels", len(labels), len(records))
    if weights is None:
        return records, labels, [0.0 if y is None else 1.0 for y in labels]
    require(len(weights) == len(records), "the number of weights", len(weights), len(records))
    return (
        records,
        labels,
        [0.0 if y is None else checked_weight(w) for y, w in zip(labels, weights)],
    )
