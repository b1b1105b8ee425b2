"""What follows the learners in every job's graph."""

from typing import Any

from bayes_stream.beam.sinks import (
    WritePredictions,
    WriteRejected,
    WriteReports,
    write_without_a_pipeline,
)
from bayes_stream.formats import storage
from bayes_stream.job.publishing import Publish, publish_now
from bayes_stream.job.topics import Topic
from bayes_stream.learner.output import Output


def write_results(result: Any, folder: str, publish: Topic | None) -> None:
    _ = result.predictions | WritePredictions(storage.join(folder, "predictions"))
    _ = result.reports | WriteReports(storage.join(folder, "reports"))
    _ = result.rejected | WriteRejected(storage.join(folder, "rejected"))
    if publish:
        _ = result.predictions | Publish(publish)


def write_now(out: Output, folder: str, publish: Topic | None) -> None:
    """The same with no graph."""
    write_without_a_pipeline(out, folder)
    if publish:
        publish_now((row for table in out.predictions for row in table.rows()), publish)
