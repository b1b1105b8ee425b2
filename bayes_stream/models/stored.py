"""What every model offers to the stream, and models as bytes."""

import abc
import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

import bayes_stream
from bayes_stream.compiled import Array
from bayes_stream.formats import state

ABSENT = -1.0  # in a forecast, the probability of a class that the model does not know


class Forecasts(NamedTuple):
    """What a model said of each record before it learnt from it."""

    values: Array  # a row of probabilities by class, or of a mean, a stddev and a log density
    unseen: Array | None = None  # the share of the record's words that were new
    posteriors: Array | None = None  # a row of probabilities by hypothesis


class Described:
    """An object whose settings are the arguments of its constructor, kept under their names."""

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameters(type(self).__init__)}

    def description(self) -> dict[str, Any]:
        """Its kind and settings as plain data."""
        settings = {name: _describe(value) for name, value in self.settings().items()}
        return {"kind": type(self).__name__, "settings": settings}


@cache
def _parameters(constructor: Any) -> list[str]:
    return list(inspect.signature(constructor).parameters)[1:]


def _describe(value: Any) -> Any:
    if isinstance(value, Described):
        return value.description()
    if isinstance(value, Mapping):  # as pairs, because a key may be a number or a tuple
        return {"items": [[_describe(key), _describe(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray | np.generic):
        return _describe(value.tolist())
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, list | tuple | range):
        return [_describe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if callable(value) and hasattr(value, "__name__"):
        name = getattr(value, "__qualname__", value.__name__)
        return f"{getattr(value, '__module__', 'numpy')}:{name}"
    raise TypeError(
        f"{type(value).__name__} has no pickle-free state, so it cannot be stored or run in a job."
        " It still works in the library; for a job, use one of bayes-stream's own models."
    )


def as_key(value: Any) -> Any:
    """Undo what storing does to a tuple."""
    return tuple(map(as_key, value)) if isinstance(value, list) else value


def build(described: Any, allow_imports: bool = False) -> Any:
    """The object that a description describes, before it has learnt anything."""
    if isinstance(described, list):
        return tuple(build(item, allow_imports) for item in described)
    if not isinstance(described, dict):
        return described
    if "float" in described:
        return float(described["float"])
    if "items" in described:
        return {build(key): build(item, allow_imports) for key, item in described["items"]}
    name, settings = described["kind"], described["settings"]
    if "function" in settings and not allow_imports:
        raise state.StateError(
            f"this model would import and run {settings['function']!r}. If you trust it, allow that"
            " with allow_imports=True, or --allow-imports on the command line."
        )
    module = bayes_stream if name in bayes_stream.__all__ else bayes_stream.hypotheses
    kind = getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Described)):
        raise state.StateError(f"{name!r} is not a kind of model")
    return kind(**{name: build(value, allow_imports) for name, value in settings.items()})


class Model(Described, abc.ABC):
    """A model that can run per key in a job: it works in blocks and its state is plain data."""

    classes_: list[Any]  # of a model that classifies: the columns of its forecasts

    @abc.abstractmethod
    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        """Predict each record, then learn it with its weight: 0 does not, and -1 unlearns."""

    @abc.abstractmethod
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
    @abc.abstractmethod
    def nbytes(self) -> int:
        """Roughly the memory that it takes."""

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
    def can_unlearn(self) -> bool:
        return False

    def fresh(self) -> Self:
        """A model with the same settings that has learnt nothing."""
        return type(self)(**self.settings())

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
    stored = state.load(data)
    model: Model = build(stored["model"], allow_imports)
    model.restore(stored["learnt"])
    return model


def require(condition: Any, name: str, value: Any, expected: object) -> None:
    if not condition:
        raise ValueError(f"{name} must be {expected}, got {value!r:.80}")


def check_half_life(half_life: float | None) -> None:
    if half_life is not None and not half_life > 0:
        raise ValueError(
            f"half_life must be positive, got {half_life}; pass None to forget nothing"
        )


def fading(half_life: float | None) -> float:
    """What is left of the past at each label."""
    check_half_life(half_life)
    return 0.5 ** (1 / half_life) if half_life else 1.0


def steps_of(
    xs: Iterable[Any], ys: Iterable[Any] | None, weights: Sequence[float] | None
) -> tuple[list[Any], list[Any], list[float]]:
    """The arguments of `predict_learn_many` as those of `step_many`."""
    require(not isinstance(xs, str | Mapping), "xs", xs, "a list of records")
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


def checked_weight(weight: float) -> float:
    if not 0 <= weight <= 1e15:
        raise ValueError(f"a weight must be a number from 0 to 1e15, got {weight!r}")
    return weight
