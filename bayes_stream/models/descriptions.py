"""A model's kind and settings as plain data, and back."""

import inspect
import math
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

import bayes_stream
from bayes_stream.formats import state


class Described:
    """An object whose settings are the arguments of its constructor, kept under their names."""

    adjustable: tuple[str, ...] = ()  # the settings that may change under stored state

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameters(type(self).__init__)}

    def description(self) -> dict[str, Any]:
        """Its kind and settings as plain data."""
        settings = {name: _describe(value) for name, value in self.settings().items()}
        kind = type(self)
        ours = kind.__module__.startswith("bayes_stream.")
        name = kind.__name__ if ours else f"{kind.__module__}:{kind.__qualname__}"
        return {"kind": name, "settings": settings}


@cache
def _parameters(constructor: Any) -> dict[str, Any]:
    """Each one's default."""
    _, *parameters = inspect.signature(constructor).parameters.values()
    named = (
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    )
    return {parameter.name: parameter.default for parameter in named}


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
    if (code := name if ":" in name else settings.get("function")) and not allow_imports:
        raise state.StateError(
            f"this model would import and run {code!r}. If you trust it, allow that"
            " with allow_imports=True, or --allow-imports on the command line."
        )
    return _kind(name)(**{name: build(value, allow_imports) for name, value in settings.items()})


def imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        hint = "; put its folder on PYTHONPATH" if isinstance(error, ModuleNotFoundError) else ""
        raise ValueError(f'cannot import {path!r} as "module:name": {error}{hint}') from error


def _kind(name: str) -> type[Described]:
    module = bayes_stream if name in bayes_stream.__all__ else bayes_stream.hypotheses
    kind = imported(name) if ":" in name else getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Described)):
        raise state.StateError(f"{name!r} is not a kind of model")
    return kind


def binding(described: Any, whole: bool = True) -> Any:
    """The settings that stored state depends on, with the default for any that it predates.

    Only those of the `whole` model are adjustable, and not those of a model within it.
    """
    if isinstance(described, list):
        return [binding(item, False) for item in described]
    if not isinstance(described, dict):
        return described
    if ":" in described.get("kind", ":"):  # no class of ours
        return {name: binding(value, False) for name, value in described.items()}
    kind, given = _kind(described["kind"]), described["settings"]
    defaults = {n: _describe(v) for n, v in _parameters(kind.__init__).items() if n not in given}
    free = kind.adjustable if whole else ()
    settings = {n: binding(v, False) for n, v in (defaults | given).items() if n not in free}
    return described | {"settings": settings}
