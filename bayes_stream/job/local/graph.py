"""The job's graph, run over one slice."""

import copy
from functools import partialmethod
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.worker.statesampler import StateSampler
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from bayes_stream.beam.learning import Applied, Durability, Learn, Stamp, learn
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.job.outputs import write_results
from bayes_stream.job.topics import Topic
from bayes_stream.learner.shards.shard import Block, Recipe, Shard

# A bundle ends by waiting for its profiler to wake, which by default takes up to 0.2 s.
StateSampler.__init__ = partialmethod(StateSampler.__init__, sampling_period_ms=10)


class SliceResult(NamedTuple):
    """What one slice did to the job's only shard."""

    entries: list[Entry]
    whole: bool  # whether these replace all earlier entries
    stamp: int
    totals: dict[str, Any]
    keys: int
    clock: int
    due: int | None


# FnApiRunner runs in this process, so a slice and its result are handed over here, by checkpoint
# folder. Through the graph they would be copied several times.
_handed: dict[str | None, Any] = {}


class _LearnSlice(Learn):
    """The runner's state lasts for one slice, so the commit loop stores the entries itself."""

    GROWTH = 4  # rewriting holds up commits, and disk is cheap

    def _block_in(self, value: bytes) -> Block:
        return _handed.pop(self._durability.checkpoint)

    def _load(self, number: int, head: Stamp, log: Any) -> Shard:
        return Shard(self._origin(number))

    def _keep(self, applied: Applied, head: Stamp, log: Any, timer: Any) -> None:
        _handed[self._durability.checkpoint] = SliceResult(
            entries=applied.entries,
            whole=applied.whole,
            stamp=head.stamp,
            totals=dict(applied.out.totals),
            keys=len(applied.shard.logs),
            clock=applied.shard.clock,
            due=applied.shard.due,
        )


class SliceGraph:
    """Learns a block as the only shard and writes its output to `folder`. It is built once, as
    building takes as long as running a small slice."""

    def __init__(
        self, recipe: Recipe, top: int, checkpoint: str, folder: str, publish: Topic | None
    ):
        self._checkpoint = checkpoint
        self._options = PipelineOptions([], save_main_session=False)
        pipeline = beam.Pipeline(FnApiRunner(), self._options)
        start = pipeline | beam.Create([(0, b"")])
        result = learn(start, _LearnSlice(recipe, 1, top, Durability(checkpoint)))
        write_results(result, folder, publish)
        self._graph = pipeline.to_runner_api(
            default_environment=EmbeddedPythonEnvironment.default()
        )

    def run(self, block: Block) -> SliceResult:
        _handed[self._checkpoint] = block
        try:
            FnApiRunner().run_via_runner_api(copy.deepcopy(self._graph), self._options)
        except RuntimeError as error:  # Beam's wrapping would hide a plain cause, like a full disk
            if isinstance(cause := error.__cause__ or error.__context__, OSError | ValueError):
                raise cause from None
            raise
        return _handed.pop(self._checkpoint)
