"""Mistakes in a call that a job's first records show."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from bayes_stream.formats.reading.names import field_form
from bayes_stream.formats.reading.tables import NO_HEADER
from bayes_stream.job.settings import SettingsError
from bayes_stream.learner.intake.layout import ROLES, Layout, lacks
from bayes_stream.models.base import Model

_SPREADSHEET_DAY = re.compile(r"[3-5]\d{4}([.,]\d+)?")  # since 1900, for 1982 to 2064
_NUMBER = re.compile(r"\W?[\d.,]+\W?")
_MANY_CLASSES = 15


def check_names(layout: Layout, names: Collection[Any], labels_may_wait: bool) -> None:
    """`names` are those of the fields met. Records with ids may get their labels later."""
    present = set(map(field_form, names))
    label, id = (field_form(layout.parts.get(role, role)) for role in ("label", "id"))
    parts = {*ROLES, *map(field_form, layout.parts.values())} - {field_form(layout.text or "text")}
    if {label, id} <= present <= parts - {"text"}:
        return  # nothing but labels so far
    is_prose = any(len(str(name).split()) > 3 for name in names) and present.isdisjoint(ROLES)
    header = f" If that is a row of data, {NO_HEADER}." * is_prose
    for name in layout.named:
        if field_form(name) not in present and name != layout.label:
            raise SettingsError(f"the input has {lacks(name, names)}{header}")
    if label not in present:
        complaint = f"the input has {lacks(layout.label or 'label', names)}"
        misnamed = layout.label and ("label" in present or "Did you mean" in complaint)
        if misnamed or not (labels_may_wait or id in present):
            raise SettingsError(f"{complaint} Name the one to predict with --label.{header}")


def _columns(records: Sequence[Any]) -> dict[Any, list[str]]:
    columns: dict[Any, list[str]] = {}
    for record in records:
        for name, value in record.items() if type(record) is dict else ():
            if value is not None and value != "" and not isinstance(value, dict | list):
                columns.setdefault(name, []).append(str(value))
    return columns


def _playing(role: str, layout: Layout, columns: dict[Any, list[str]]) -> list[str]:
    wanted = None if role in layout.ordinary else field_form(layout.parts.get(role, role))
    return [value for name in columns if field_form(name) == wanted for value in columns[name]]


def check_times(layout: Layout, records: Sequence[Any]) -> None:
    written = [r for r in records if type(r) is dict and set(map(type, r.values())) == {str}]
    if (times := _playing("time", layout, _columns(written))) and all(
        map(_SPREADSHEET_DAY.fullmatch, times)
    ):
        raise SettingsError(
            f"times such as {times[0]!r} look like a spreadsheet's day numbers, and would be read"
            " as seconds since 1970. Format that column as dates."
        )


def hints(layout: Layout, model: Model, records: Sequence[Any]) -> dict[str, str]:
    """What to say if the job turns out "unlabelled" or "inaccurate"."""
    columns = _columns(records)
    if not (labels := _playing("label", layout, columns)):
        others = [name for name in columns if field_form(name) not in (*ROLES, *layout.named)]
        named = (field_form(name) for r in records[:1] if type(r) is dict for name in r)
        if field_form(layout.label or "label") in named:
            return {"unlabelled": "Every label is blank. If they are formulas, save their values."}
        if not others:
            return {}
        likeliest = min(
            others, key=lambda name: (len(set(columns[name])) < 2, len(set(columns[name])))
        )
        return {
            "unlabelled": f"No label has come in {layout.label or 'label'!r}. If another field has"
            f" them, run again and name it, as in --label {likeliest!r}."
        }
    distinct = set(labels)
    if model.classifies and len(distinct) > _MANY_CLASSES and all(map(_NUMBER.fullmatch, distinct)):
        advice = "To predict a number, use --model regression and a new folder."
        return {"inaccurate": f"The labels are numbers, and each was taken as a class. {advice}"}
    if model.classifies and len(distinct) > max(_MANY_CLASSES, 0.7 * len(labels)):
        return {"inaccurate": "Nearly every label is different. Does --label name the right field?"}
    return {}
