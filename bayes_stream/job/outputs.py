"""What follows the learners in every job's graph."""

from typing import Any

from bayes_stream.beam.sinks import WritePredictions, WriteRejected, WriteReports
from bayes_stream.formats import storage
from bayes_stream.job.publishing import Publish
from bayes_stream.job.topics import Topic


def write_results(result: Any, folder: str, publish: Topic | None) -> None:
    _ = result.predictions | WritePredictions(storage.join(folder, "predictions"))
    _ = result.reports | WriteReports(storage.join(folder, "reports"))
    _ = result.rejected | WriteRejected(storage.join(folder, "rejected"))
    if publish:
        _ = result.predictions | Publish(publish)
