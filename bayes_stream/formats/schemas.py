"""The Avro schemas of everything that a job writes. docs/formats.md describes their fields."""

from functools import cache
from typing import Any

Schema = dict[str, Any]
_TIME = {"type": "long", "logicalType": "timestamp-micros"}
_CHANCES = {"type": "map", "values": "double"}
_COUNTS = {"type": "map", "values": "long"}
_TEXT, _NUMBER, _WHOLE, _WHEN = (["null", kind] for kind in ("string", "double", "long", _TIME))


def _record(name: str, fields: dict[str, Any]) -> Schema:
    return {
        "type": "record",
        "name": f"bayes_stream.{name}",
        "fields": [
            {"name": field, "type": kind} | ({"default": None} if isinstance(kind, list) else {})
            for field, kind in fields.items()
        ],
    }


def _array(items: Any) -> Schema:
    return {"type": "array", "items": items}


@cache
def prediction(
    classifies: bool, hypotheses: bool, attempts: bool, reviews: bool, tags: bool = False
) -> Schema:
    fields: dict[str, Any] = {"id": _TEXT, "time": _WHEN, "key": "string", "sequence": "long"}
    if classifies:
        fields |= {"prediction": _TEXT, "confidence": _NUMBER, "probabilities": _CHANCES}
        fields |= {"tags": _array("string")} if tags else {"novelty": _NUMBER}
    else:
        fields |= {"mean": _NUMBER, "stddev": _NUMBER}
    if reviews:
        fields |= {"needs_review": "boolean"}
    fields |= {"label": _TEXT if classifies else _NUMBER, "learned": "long"}
    if hypotheses:
        fields |= {"leading": _TEXT, "posterior": _CHANCES}
    if attempts:
        fields |= {"attempt": "long"}
    return _record("Prediction", fields)


def prediction_with(fields: Any) -> Schema:
    """The schema of a prediction that has these fields."""
    parts = (name in fields for name in ("probabilities", "posterior", "attempt", "needs_review"))
    has_tags = "tags" in fields and "novelty" not in fields and "probabilities" in fields
    return prediction(*parts, has_tags)


PREDICTION_FIELDS = {
    field["name"]
    for kind in (True, False)
    for field in prediction(kind, True, True, True)["fields"]
}

REJECTED = _record(
    "Rejected",
    {"key": _TEXT, "place": "string", "raw": "string", "code": "string", "reason": "string"}
    | {"id": _TEXT},
)

REJECT_CODES = (
    "malformed",
    "too_large",
    "too_deep",
    "bad_value",
    "no_features",
    "no_label",
    "no_key",
    "no_record",
    "cannot_unlearn",
    "too_many_classes",
)
SIGNALS = (
    "errors",
    "predicted_classes",
    "unseen_words",
    "confidence",
    "field",
    "change_point",
    "uneven_assignment",
)
COUNTERS = (
    "events",
    "records",
    "labels",
    "learned",
    "scored",
    "correct",
    "duplicates",
    "edits",
    "reused_ids",
    "corrections",
    "delayed_labels",
    "early_labels",
    "expired_records",
    "expired_labels",
    "late_events",
    "improvements",
    "reviews",
)
LEVELS = (
    "pending_records",
    "pending_labels",
    "held_events",
    "label_lag",
    "label_delay_ms",
    "since_label",
    "evicted_words",
    "state_bytes",
)
SCORES = (
    "accuracy",
    "majority_accuracy",
    "repeat_accuracy",
    "macro_f1",
    "micro_f1",
    "calibration_error",
    "log_loss",
    "mean_absolute_error",
    "rms_error",
    "coverage",
    "estimated_accuracy",
    "unseen_share",
)
CLASS_SCORES = ("precision", "recall", "predicted_share")


def _with_recent(names: tuple[str, ...], kind: Any) -> dict[str, Any]:
    return {f"{span}{name}": kind for span in ("", "recent_") for name in names}


# An unknown figure of a class is NaN: unions would make a report several times slower to write.
_CLASS = _record(
    "ClassReport", {"name": "string", "labels": "long"} | _with_recent(CLASS_SCORES, "double")
)
_DRIFT = _record(
    "Drift",
    {"signal": "string", "alarm": "boolean", "sequence": "long", "time": _WHEN}
    | {"before": "double", "after": "double", "classes": _CHANCES, "words": _CHANCES}
    | {"onset": _WHOLE, "probability": _NUMBER, "field": _TEXT},
)
_ARM = _record(
    "Arm",
    {"name": "string"}
    | dict.fromkeys(
        ("trials", "rate", "low", "high", "chance_best", "lift", "expected_loss"), "double"
    ),
)
DECISION = _record(
    "Decision", {"key": "string", "decided": "string", "after_labels": "long", "time": _WHEN}
)
REPORT = _record(
    "Report",
    {"key": "string", "scheduled": "boolean", "dropped": "boolean"}
    | {"written_at": _TIME, "event_time": _WHEN}
    | dict.fromkeys(COUNTERS + LEVELS, "long")
    | _with_recent(SCORES, _NUMBER)
    | {"rejects": _COUNTS, "alarms": _COUNTS, "classes": _array(_CLASS), "drift": _array(_DRIFT)}
    | {"posterior": _CHANCES, "leading": _TEXT, "decided": _TEXT, "decided_after": _WHOLE}
    | {"arms": _array(_ARM), "missing": _CHANCES, "field_alarms": _COUNTS},
)

ENTRY = _record(
    "CheckpointEntry",
    {"key": "string", "kind": "string", "stamp": "long", "clock": _WHOLE, "due": _WHOLE}
    | {"records": "long", "version": "long", "seed": "long", "pages": "bytes"}
    | {"checksum": "long", "data": "bytes"},
)
