"""Which field of a record plays which part."""

from typing import TYPE_CHECKING, Literal

import msgspec

if TYPE_CHECKING:  # Numba is slow to load
    from bayes_stream.models.base import Model

ROLES = ("text", "label", "key", "id", "time")
FieldType = Literal["text", "category", "number", "any"]


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Case and outer spaces in names do not matter.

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

    @property
    def parts(self) -> dict[str, str]:
        """The fields that are named, by their part."""
        return {role: name for role in (*ROLES, "weight") if (name := getattr(self, role))}


def with_types(model: "Model", layout: Layout | None) -> "Model":
    """The model, told the types of the job's fields if it takes several."""
    types = {name: kind for name, kind in (layout.types if layout else {}).items() if kind != "any"}
    if not types or "types" not in model.settings():
        return model
    typed = type(model)(
        **model.settings() | {"types": {**(model.settings()["types"] or {}), **types}}
    )
    typed.restore(model.export())
    return typed
