"""Submitting a job to Flink, Dataflow or another Beam runner."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from bayes_stream.beam.learning import Checkpoint
from bayes_stream.beam.sinks import write_checkpoint
from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints import launches
from bayes_stream.formats.checkpoints.launches import Launch
from bayes_stream.formats.checkpoints.logfile import SEEDS
from bayes_stream.formats.checkpoints.saved import FOLDER, Saved, ShardFile, shard_files
from bayes_stream.formats.state import VERSION, StateError
from bayes_stream.job.outputs import write_results
from bayes_stream.job.plan import Plan, make_plan
from bayes_stream.job.settings import SettingsError
from bayes_stream.job.sources import Files, Options, by_kind, records_ahead
from bayes_stream.job.sources.listing import Listing
from bayes_stream.job.topics import Topic, topics_in
from bayes_stream.learner.intake.guesses import fitted
from bayes_stream.learner.shards.origins import require_same
from bayes_stream.learner.shards.shard import shard_of

_FLINK_DEFAULTS = {
    "checkpointing_interval": 10_000,  # Flink makes none unless told to
    "externalized_checkpoints_enabled": None,
    "retain_externalized_checkpoints_on_cancellation": None,
    "max_bundle_time_mills": 100,  # Beam's spelling; by default each stage waits a second
    "max_bundle_size": 10_000,
    "max_parallelism": 128,  # a savepoint restores only under the same
}
_START_WHOLE, _START_BY_SHARD = 0, 1  # stand for launches; a real one is a time


def _flags(arguments: Sequence[str]) -> dict[str, str]:
    """Options by name, including those that only a runner's own server knows."""
    flags = {}
    for argument, following in zip(arguments, [*arguments[1:], "--"]):
        if argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            flags[name] = value if equals else "true" if following.startswith("--") else following
    return flags


def runner_options(arguments: Sequence[str], streaming: bool) -> PipelineOptions:
    given, defaults = _flags(arguments), ["--streaming"] * streaming
    if "flink" in given["runner"].lower() and streaming:
        defaults += [
            f"--{name}={value}" if value else f"--{name}"
            for name, value in _FLINK_DEFAULTS.items()
            if name not in given
        ]
    if "dataflow" in given["runner"].lower():
        defaults.append("--no_wait_until_finish")  # a Flex Template's launcher must not wait
    return PipelineOptions([*defaults, *arguments])


def submit(
    inputs: Sequence[str],
    out: str,
    given: Mapping[str, Any],
    start_from: str | None,
    publish: str | None,
    arguments: Sequence[str],
    updating: bool = False,
) -> Any:
    """Run the job with Beam's options `arguments`, and return the runner's result.

    It is `updating` if it replaces a running job though the options do not show it.
    """
    if "runner" not in _flags(arguments):
        raise SettingsError("name a runner, such as --runner=FlinkRunner")
    storage.configure(list(arguments))
    out = out if storage.is_remote(out) else os.path.abspath(out)
    folder = storage.join(out, FOLDER)
    topics, kinds = topics_in(inputs), by_kind(inputs)
    flags = _flags([*arguments, *["--update"] * updating])
    rewinds = any(kind.rewinds for kind in kinds)
    old = (earlier := _earlier_launch(out, flags, rewinds)) or Launch(start=start_from)
    if start_from and old.start and start_from != old.start:
        raise StateError(
            f"the job in {out} started from {old.start}; for another, use a new folder"
        )
    plan = make_plan(given, start_from, old.settings, old.job, out)
    if earlier:
        require_same({"shards": old.job["shards"]}, {"shards": plan.job.shards}, out)
        require_same(old.settings, plan.recipe.settings, out)
    offsets = (Saved(folder).positions or old.offsets) if earlier else plan.positions(inputs)
    options = Options(
        plan.job.input, plan.layout, out=out, positions=offsets, java_reader=old.java_reader
    )
    if not earlier:
        offsets |= {n: at for k in kinds for n, at in k.starts(kinds[k], options).items()}
        ahead = records_ahead(inputs, options)
        plan = plan._replace(layout=fitted(plan.layout, ahead, plan.job.stream.needs_times))
    files = Listing(kinds.get(Files, []), options).paths()
    unbounded = any(kind.unbounded for kind in kinds)
    with beam.Pipeline(options=runner_options(arguments, unbounded)) as pipeline:
        parts = [part for kind in kinds for part in kind.expand(pipeline, kinds[kind], options)]
        records = parts[0] if len(parts) == 1 else parts | beam.Flatten()
        result = records | "PredictAndLearn" >> plan.transform(folder, plan.job.shards)
        write_results(result, out, Topic.parse(publish) if publish else None)
        if not earlier:
            _write_start(plan, folder)
        names = sorted({*old.topics, *(topic.place for topic in topics)})
        inputs_read = {"topics": names, "files": sorted({*old.files, *files}), "offsets": offsets}
        stored = {"settings": plan.recipe.settings, "job": plan.to_store(), "format": VERSION}
        launches.write(folder, msgspec.structs.replace(old, **inputs_read, **stored))
        storage.delete(launches.drain_request(folder))
    return pipeline.result


def _earlier_launch(out: str, flags: Mapping[str, str], rewinds: bool) -> Launch | None:
    """The launch that this one continues. Refuses one that would lose models or repeat input."""
    folder = storage.join(out, FOLDER)
    if Saved(folder).manifest:
        raise StateError(f"{out} is a local job's; use a new folder and --start-from it")
    launch, savepoint = launches.read(folder), flags.get("savepoint_path")
    if savepoint or "update" in flags or "create_from_snapshot" in flags:
        if launch is None:
            raise StateError(
                f"{out} does not hold the job to restore. Give the --out folder that it ran with:"
                " its settings are there, and its models may be."
            )
        if storage.is_file(launches.drain_request(folder)):
            raise StateError(f"the job in {out} was drained; launch it with no state to restore")
        if savepoint:
            _check_savepoint(savepoint, folder, flags)
        return launch
    if launch is None:
        return None
    files = shard_files(folder)
    has_learnt = any(file.launch > _START_BY_SHARD for file in files)
    if not has_learnt and not storage.files_in(storage.join(out, "reports")):
        for file in files:  # it never got as far as a record
            storage.delete(storage.join(folder, file.name))
        return None
    if rewinds or launch.java_reader or not launch.topics:
        raise StateError(
            f"{out} holds a job that has run, and a fresh start would learn its input twice."
            " Restore it with --savepoint_path (Flink) or --update (Dataflow), or use a new folder."
        )
    if not files or Saved(folder).positions is None:
        raise StateError(
            f"the job in {out} was not drained, so a fresh start would drop what it learnt last or"
            " learn its input twice. Restore it with --savepoint_path or --update."
        )
    return launch


def _check_savepoint(savepoint: str, folder: str, flags: Mapping[str, str]) -> None:
    if flags.get("flink_master", "[auto]") in ("[auto]", "[local]"):
        raise StateError("an embedded Flink ignores --savepoint_path; name a --flink_master")
    metadata = savepoint.removeprefix("file://").removeprefix("file:")
    metadata = metadata if metadata.endswith("_metadata") else storage.join(metadata, "_metadata")
    try:
        taken = FileSystems.last_updated(metadata)
    except OSError, ValueError:  # only the cluster can see it
        return
    finals = (storage.join(folder, file.name) for file in shard_files(folder) if file.final)
    if max(map(FileSystems.last_updated, finals), default=0) > taken + 1:
        raise StateError(
            f"the job was stopped after {savepoint} was taken, so its models have already learnt"
            " what that savepoint would read again. Restore from the latest savepoint."
        )


def _write_start(plan: Plan, folder: str) -> None:
    """Put the state to start from where the workers look: as if earlier launches had left it."""
    shards, by_file = plan.job.shards, defaultdict(list)
    for entry in plan.first_entries():
        if entry.kind in SEEDS or shards == 1:
            by_file[ShardFile(_START_WHOLE, True, 0, 1)].append(entry)
        else:
            by_file[ShardFile(_START_BY_SHARD, True, shard_of(entry.key, shards), shards)].append(
                entry
            )
    settings = plan.recipe.settings
    for file, own in by_file.items():
        write_checkpoint(Checkpoint(file, settings, own), folder)
