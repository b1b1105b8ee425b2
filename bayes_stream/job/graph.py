"""What follows the learners in every job's graph, and that graph run over one local slice."""

import threading
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from bayes_stream.beam.learning import Change, Durability, Learn, learn
from bayes_stream.beam.sinks import WritePredictions, WriteRejected, WriteReports
from bayes_stream.formats import storage
from bayes_stream.job.publishing import Publish
from bayes_stream.job.topics import Topic
from bayes_stream.learner.shard import Recipe


def write_results(result: Any, folder: str, publish: Topic | None) -> None:
    _ = result.predictions | WritePredictions(storage.join(folder, "predictions"))
    _ = result.reports | WriteReports(storage.join(folder, "reports"))
    _ = result.rejected | WriteRejected(storage.join(folder, "rejected"))
    if publish:
        _ = result.predictions | Publish(publish)


# FnApiRunner runs in this process, so a slice and its outcome are handed over here, by thread.
# Through the graph they would be pickled.
_handed: dict[int, Any] = {}


def _take_slice(_: Any, caller: int) -> Iterator[tuple[int, bytes]]:
    yield 0, _handed.pop(caller)


def _give_change(change: Change, caller: int) -> None:
    _handed[caller] = change


def run_slice(
    block: bytes,
    recipe: Recipe,
    top: int,
    durability: Durability,
    folder: str,
    publish: Topic | None,
) -> Change:
    """Learn one block as the only shard, and write its output to `folder`."""
    caller = threading.get_ident()
    _handed[caller] = block
    options = PipelineOptions([], type_check_strictness="DEFAULT_TO_ANY", save_main_session=False)
    pipeline = beam.Pipeline(FnApiRunner(), options)
    read = beam.FlatMap(_take_slice, caller).with_output_types(tuple[int, bytes])
    result = learn(pipeline | beam.Impulse() | read, Learn(recipe, 1, top, durability))
    write_results(result, folder, publish)
    _ = result.checkpoints | beam.Map(_give_change, caller)
    try:
        pipeline.run().wait_until_finish()
    except RuntimeError as error:  # Beam's wrapping would hide a plain cause, such as a full disk
        if isinstance(cause := error.__cause__ or error.__context__, OSError | ValueError):
            raise cause from None
        raise
    return _handed.pop(caller)
