"""The server's description in OpenAPI. A prediction's fields come from its Avro schemas."""

from importlib.metadata import version
from typing import Any

from bayes_stream.formats import schemas
from bayes_stream.formats.exports import union

_IN_JSON = {"long": "integer", "double": "number", "map": "object"}
_NAME = {"type": ["string", "number"]}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "string"}, "code": {"enum": schemas.REJECT_CODES}},
}
_RECORD = {
    "type": "object",
    "description": "With the fields that the job reads. One with no id is given one.",
    "examples": [{"id": "T1", "key": "shop", "text": "My parcel is late"}],
}
_LABEL = {
    "type": "object",
    "description": "A null label takes back the one that the record has.",
    "required": ["id", "label"],
    "properties": {
        "id": _NAME,
        "key": _NAME,
        "label": {"type": ["string", "number", "boolean", "null"]},
    },
}
_ACCEPTED = {"type": "object", "properties": {"accepted": {"const": True}}}
_REFUSALS = {
    "400": "The body is not a JSON object or list.",
    "401": "The token is missing or wrong.",
    "403": "It came from a web page, and the server has no token.",
    "408": "The body was too slow.",
    "413": "The body or the list is too long.",
    "422": "The record or label will not do. In a list, its error takes its answer's place.",
    "503": "Too much is waiting. Nothing was taken, so send it again.",
}


def _types(avro: Any) -> list[str]:
    names = (
        kind if type(kind) is str else "string" if "logicalType" in kind else kind["type"]
        for kind in union(avro)
    )
    return [_IN_JSON.get(name, name) for name in names]


def _prediction() -> dict[str, Any]:
    fields: dict[str, set[str]] = {"sequence": {"null"}}
    for classifies in True, False:
        for field in schemas.prediction(classifies, True, False, True)["fields"]:
            fields.setdefault(field["name"], set()).update(_types(field["type"]))
    properties = {name: {"type": sorted(types)} for name, types in fields.items()}
    return {"type": "object", "required": ["id", "key"], "properties": properties}


def _of(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def _content(schema: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _post(summary: str, given: str, answer: str, longest: int) -> dict[str, Any]:
    body = {"anyOf": [_of(given), {"type": "array", "items": _of(given), "maxItems": longest}]}
    listed = {"type": "array", "items": {"anyOf": [_of(answer), _of("Error")]}}
    answered = {"description": "One answer, or a list."} | _content(
        {"anyOf": [_of(answer), listed]}
    )
    refusals = {n: {"description": why} | _content(_of("Error")) for n, why in _REFUSALS.items()}
    request, responses = {"required": True} | _content(body), {"200": answered} | refusals
    return {"post": {"summary": summary, "requestBody": request, "responses": responses}}


def description(learns: bool, longest: int) -> dict[str, Any]:
    paths = {"/predict": _post("Predict records", "Record", "Prediction", longest)}
    if learns:
        paths["/label"] = _post("Teach labels", "Label", "Accepted", longest)
    for path, what in ("/healthz", "It is up."), ("/metrics", "Metrics for Prometheus."):
        paths[path] = {"get": {"responses": {"200": {"description": what}}}}
    parts = {"Record": _RECORD, "Prediction": _prediction(), "Label": _LABEL}
    return {
        "openapi": "3.1.0",
        "info": {"title": "bayes-stream", "version": version("bayes-stream")},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {
            "schemas": parts | {"Accepted": _ACCEPTED, "Error": _ERROR},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
