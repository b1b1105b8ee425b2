"""Mistakes in a call that a new job's first records show, caught before anything is stored."""

import logging
import re
from collections.abc import Collection, Sequence
from typing import Any

from bayes_stream.formats.reading.records import comparable
from bayes_stream.job.settings import SettingsError
from bayes_stream.learner.intake.layout import ROLES, Layout, lacks
from bayes_stream.models.base import Model

_SPREADSHEET_DAY = re.compile(r"[3-5]\d{4}([.,]\d+)?")  # since 1900, for 1982 to 2064
_FRACTION = re.compile(r"-?\d+[.,]\d*[1-9]\d*")


def check_names(layout: Layout, names: Collection[Any], labels_may_wait: bool) -> None:
    """`names` are those of the fields met. Records with ids may get their labels later."""
    present = set(map(comparable, names))
    label, id = (comparable(layout.parts.get(role, role)) for role in ("label", "id"))
    if {label, id} <= present and present <= {*ROLES, label, id, *layout.parts.values()} - {"text"}:
        return  # nothing but labels so far
    for name in layout.named:
        if comparable(name) not in present and name != layout.label:
            raise SettingsError(f"the input has {lacks(name, names)}")
    if label not in present:
        complaint = f"the input has {lacks(layout.label or 'label', names)}"
        misnamed = layout.label and ("label" in present or "Did you mean" in complaint)
        if misnamed or not (labels_may_wait or id in present):
            raise SettingsError(f"{complaint} Name the one to predict with --label.")


def check_values(layout: Layout, model: Model, records: Sequence[Any]) -> None:
    def values(role: str) -> list[Any]:
        wanted, rows = (
            comparable(layout.parts.get(role, role)),
            (r for r in records if type(r) is dict),
        )
        return [v for row in rows for name, v in row.items() if v and comparable(name) == wanted]

    times = values("time")
    if times and all(type(time) is str and _SPREADSHEET_DAY.fullmatch(time) for time in times):
        raise SettingsError(
            f"times such as {times[0]!r} look like a spreadsheet's day numbers, and would be read"
            " as seconds since 1970. Format that column as dates."
        )
    fractions = {str(label) for label in values("label") if _FRACTION.fullmatch(str(label))}
    if model.classifies and len(fractions) > 30:
        logging.getLogger(__name__).warning(
            "Each label is taken as a class. To predict a number, use --model regression."
        )
