"""The job's graph, run over one slice. The slice goes in, and its commit comes out, by a file."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from bayes_stream.beam.learning import Commit
from bayes_stream.beam.transform import PredictAndLearn
from bayes_stream.job.local import spool
from bayes_stream.job.local.folder import Folder, add_to_log
from bayes_stream.job.outputs import write_results
from bayes_stream.job.topics import Topic
from bayes_stream.learner.shards.shard import Block, encode_block


def _read_block(_: Any, path: Path) -> tuple[int, Block]:
    block, spooled = msgspec.msgpack.decode(path.read_bytes(), type=tuple[Block, str | None])
    return 0, msgspec.structs.replace(block, batches=spool.take(spooled))


def _store(commit: Commit, checkpoint: Path, path: Path) -> None:
    log = add_to_log(checkpoint, commit.entries, commit.rewrite, commit.settings)
    path.write_bytes(msgspec.msgpack.encode((msgspec.structs.replace(commit, entries=[]), log)))


class SliceGraph:
    """Learns a block and stages its output in `folder`. It is built once, as building takes as
    long as running a small slice."""

    def __init__(self, transform: PredictAndLearn, folder: Folder, publish: Topic | None) -> None:
        self._block, self._commit = folder.staging / "block", folder.staging / "commit"
        self._options = PipelineOptions([], save_main_session=False)
        pipeline = beam.Pipeline(FnApiRunner(), self._options)
        blocks = pipeline | beam.Impulse() | beam.Map(_read_block, self._block)
        result: Any = {"blocks": blocks} | transform
        write_results(result, str(folder.staging), publish)
        _ = result.checkpoints | beam.Map(_store, folder.checkpoint, self._commit)
        self._graph = pipeline.to_runner_api(
            default_environment=EmbeddedPythonEnvironment.default()
        )

    @contextmanager
    def learning(
        self, block: Block, spooled: str | None
    ) -> Iterator[tuple[Commit, dict[str, Any]]]:
        """What the block did, and the log that now holds that, for the caller to commit."""
        yield self._run(block, spooled)

    def _run(self, block: Block, spooled: str | None) -> tuple[Commit, dict[str, Any]]:
        self._block.parent.mkdir(exist_ok=True)
        self._block.write_bytes(encode_block((block, spooled)))
        try:
            FnApiRunner().run_via_runner_api(copy.deepcopy(self._graph), self._options)
            return msgspec.msgpack.decode(
                self._commit.read_bytes(), type=tuple[Commit, dict[str, Any]]
            )
        except RuntimeError as error:  # Beam's wrapping would hide a plain cause, like a full disk
            if isinstance(cause := error.__cause__ or error.__context__, OSError | ValueError):
                raise cause from None
            raise
        finally:
            self._block.unlink()
            self._commit.unlink(missing_ok=True)
