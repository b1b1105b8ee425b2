"""Reading back what a job wrote."""

import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from bayes_stream.formats import avro, storage
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reading.records import InputError
from bayes_stream.formats.state import StateError

_KEYS_WITH_KEYWORDS = 100


def rows_at(path: str) -> Iterator[dict[str, Any]]:
    """The rows of an Avro file, of a folder of them, or of a job's predictions, once each."""
    predictions = storage.join(path, "predictions")
    files = (
        [path]
        if storage.is_file(path)
        else [*storage.files_in(path), *storage.files_in(predictions)]
    )
    if not files and not storage.exists(path):
        raise InputError(f"there is nothing at {path}")
    seen: set[tuple[str, str]] = set()
    faults: list[InputError] = []
    for row in avro.latest_attempts(lambda: (each for f in files for each in _rows_in(f, faults))):
        # A replay rejects a message again.
        if "sequence" not in row and str(row.get("place")).startswith("kafka://"):
            if (row["place"], row["raw"]) in seen:
                continue
            seen.add((row["place"], row["raw"]))
        yield row
    if faults:  # only now, so that a damaged file hides no other
        raise faults[0]


def _rows_in(path: str, faults: list[InputError]) -> Iterator[dict[str, Any]]:
    try:
        yield from avro.open_rows(io.BytesIO(storage.read(path) or b""), path)
    except StateError:
        raise
    except Exception as error:  # fastavro raises whatever the stray bytes lead to
        faults.append(InputError(f"cannot read {path} as Avro: {error}"))


def status(
    folder: str, reports: Iterator[dict[str, Any]], keywords: int = _KEYS_WITH_KEYWORDS
) -> Iterator[dict[str, Any]]:
    """Some keys' last reports, the first few with their classes' keywords."""
    if wanted := list(islice(reports, keywords)):
        _add_from_models(folder, wanted)
    return chain(wanted, reports)


def _add_from_models(folder: str, wanted: list[dict[str, Any]]) -> None:
    # A cluster job has no checkpoint for its first minutes, and some models need imports.
    kind = saved.settings["model"]["kind"] if (saved := Saved(folder)) else ":"
    if ":" in kind or kind == "HypothesisPosterior":
        return
    from bayes_stream.features.fields import spelling  # these load Numba
    from bayes_stream.learner.reporting import report_on
    from bayes_stream.learner.serving import Served

    served = Served(folder, follow=False)
    for report in wanted:
        learner = served.learner(report["key"])
        model = learner.model
        if model.classifies:
            report["classes"] = report["classes"] or report_on(learner)["classes"]
            report["keywords"] = {spelling(name): ws for name, ws in model.top_words().items()}
        else:
            report["coefficients"] = model.coefficients_by_term
            report["coefficient_stddevs"] = model.coefficient_stddevs
        if (changes := getattr(model, "changes", None)) is not None:
            report["changes"] = [change._asdict() for change in changes]
