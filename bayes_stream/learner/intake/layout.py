"""Which field of a record plays which part."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from bayes_stream.formats import schemas
from bayes_stream.formats.reading.names import field_form

if TYPE_CHECKING:  # Numba is slow to load
    from bayes_stream.models.base import Model

ROLES = ("text", "label", "key", "id", "time")
NO_LABEL = ("?", "n/a", "#n/a", "na", "<na>", "nan", "null", "\\n", "#ref!", "#value!", "#name?")
FieldType = Literal["text", "category", "number", "vector", "any"]


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Case, spaces, - and _ in names do not matter, and a name may be a dotted path.

    A part left as None is played by the field of its own name, in those records that have one.
    """

    text: str | None = None
    label: str | None = None
    key: str | None = None
    id: str | None = None
    time: str | None = None
    weight: str | None = None
    features: list[str] | None = None  # if None: the text alone, or else every other field
    types: dict[str, FieldType] = {}
    keep: list[str] = []  # copied to predictions
    ordinary: list[str] = []  # parts that no field plays, whatever its name
    no_label: list[str] | None = None  # the labels that mean that there is none, if not the usual
    edits: bool = False  # whether other content under a known id replaces that record

    def __post_init__(self) -> None:
        if list(self.types.values()).count("vector") > 1:
            raise ValueError("only one field may be a vector; join them into one")
        columns = self.kept_columns
        for name, column in zip(self.keep, columns):
            if column in schemas.PREDICTION_FIELDS or columns.count(column) > 1:
                raise ValueError(f"cannot keep {name!r}: predictions have a {column!r} already")

    @property
    def parts(self) -> dict[str, str]:
        """The fields that are named, by their part."""
        return {role: name for role in (*ROLES, "weight") if (name := getattr(self, role))}

    @property
    def named(self) -> list[str]:
        return [*self.parts.values(), *(self.features or ()), *self.types, *self.keep]

    @property
    def vector(self) -> str | None:
        return next((name for name, kind in self.types.items() if kind == "vector"), None)

    @property
    def kept_columns(self) -> list[str]:
        """What predictions call the kept fields: Avro allows few characters in a name."""
        return [re.sub(r"\W|^(?=\d)", "_", name.strip(), flags=re.ASCII) for name in self.keep]


def stored_layout(job: Mapping[str, Any]) -> Layout:
    """That of a job's stored settings: the fields that it was given, and what it has added."""
    return msgspec.convert(job.get("layout") or job.get("fields") or {}, Layout)


def lacks(name: str, present: Collection[Any]) -> str:
    by_form = {field_form(field): field for field in present}
    close = difflib.get_close_matches(field_form(name), by_form, 1)
    guess = f" Did you mean {by_form[close[0]]!r}?" if close else ""
    return f"no field {name!r}; its fields are {', '.join(map(repr, present)):.500}.{guess}"


def with_types(model: Model, given: Iterable[tuple[str, str]]) -> Model:
    """The model, told the types of some fields if it takes several."""
    if "vector" in (new := dict(given)).values() and not model.takes_vectors:
        raise ValueError("this model takes no vectors; use AutoNB")
    if "types" not in model.settings():
        return model
    old = model.settings()["types"] or {}
    if (types := {n: kind for n, kind in {**old, **new}.items() if kind != "any"}) == old:
        return model
    typed = type(model)(**model.settings() | {"types": types})
    typed.restore(model.export())
    return typed
