"""The entry point of the Dataflow Flex Template, which passes every parameter as --name=value.

It serves Flink too, as does `bayes-stream run INPUT --out DIR -- --runner=FlinkRunner`.
"""

import argparse
import tomllib

from bayes_stream.formats import storage
from bayes_stream.job.settings import merged
from bayes_stream.job.submit import submit
from bayes_stream.learner.intake.layout import ROLES


def parser() -> argparse.ArgumentParser:
    parameters = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in "input", "out":
        parameters.add_argument(f"--{name}", required=True)
    for name in "label_input", "job_file", "model", "start_from", "publish":
        parameters.add_argument(f"--{name}")
    parameters.add_argument("--updating", choices=["true", "false"])
    for role in ROLES:  # Beam has a --label of its own
        parameters.add_argument(f"--{role}_field")
    return parameters


def main(arguments: list[str] | None = None) -> object:
    asked, beam_options = parser().parse_known_args(arguments)
    job = {}
    if asked.job_file:
        with storage.open_file(asked.job_file) as file:
            job = tomllib.loads(file.read().decode("utf-8-sig"))
    fields = {role: getattr(asked, f"{role}_field") for role in ROLES}
    given = merged(job, {"model": {"kind": asked.model}, "fields": fields})
    inputs = [name for name in (asked.input, asked.label_input) if name]
    start, updating = asked.start_from, asked.updating == "true"
    return submit(inputs, asked.out, given, start, asked.publish, beam_options, updating)


if __name__ == "__main__":
    main()
