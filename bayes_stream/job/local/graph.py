"""The job's graph, run over one slice."""

import copy
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from bayes_stream.beam.learning import Durability, Learn, SliceResult, learn
from bayes_stream.job.outputs import write_results
from bayes_stream.job.topics import Topic
from bayes_stream.learner.shard import Block, Recipe, encode_block

# FnApiRunner runs in this process, so a slice and its outcome are handed over here, by graph.
# Through the graph they would be pickled.
_handed: dict[int, Any] = {}


def _take_slice(_: Any, caller: int) -> Iterator[tuple[int, bytes]]:
    yield 0, _handed.pop(caller)


def _give_change(change: SliceResult, caller: int) -> None:
    _handed[caller] = change


class SliceGraph:
    """Learns a block as the only shard and writes its output to `folder`. It is built once, as
    building takes as long as running a small slice."""

    def __init__(
        self, recipe: Recipe, top: int, checkpoint: str, folder: str, publish: Topic | None
    ):
        self._options = PipelineOptions([], save_main_session=False)
        pipeline = beam.Pipeline(FnApiRunner(), self._options)
        read = beam.FlatMap(_take_slice, id(self)).with_output_types(tuple[int, bytes])
        step = Learn(recipe, 1, top, Durability(checkpoint, in_slices=True))
        result = learn(pipeline | beam.Impulse() | read, step)
        write_results(result, folder, publish)
        _ = result.checkpoints | beam.Map(_give_change, id(self))
        self._graph = pipeline.to_runner_api(
            default_environment=EmbeddedPythonEnvironment.default()
        )

    def run(self, block: Block) -> SliceResult:
        _handed[id(self)] = encode_block(block)
        try:
            FnApiRunner().run_via_runner_api(copy.deepcopy(self._graph), self._options)
        except RuntimeError as error:  # Beam's wrapping would hide a plain cause, like a full disk
            if isinstance(cause := error.__cause__ or error.__context__, OSError | ValueError):
                raise cause from None
            raise
        return _handed.pop(id(self))
