"""Ending a cluster job from its folder. Flink's own drain never ends a Python source."""

import time

from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints import launches
from bayes_stream.formats.checkpoints.saved import FOLDER, Saved
from bayes_stream.formats.state import StateError

LOOK_EVERY = 5.0  # seconds, as a reader does for the request
_PATIENCE = 600.0


def drain(out: str) -> None:
    folder = storage.join(out, FOLDER)
    launch = launches.read(folder)
    if (
        not launch
        or launch.java_reader
        or {n.partition(":")[0] for n in launch.topics} != {"kafka"}
    ):
        raise StateError(f"{out} holds no cluster job that can be drained so; ask its runner")
    storage.write(launches.drain_request(folder), b"asked\n")
    deadline = time.monotonic() + _PATIENCE
    time.sleep(2 * LOOK_EVERY)
    while Saved(folder).positions is None:
        if time.monotonic() > deadline:
            storage.delete(launches.drain_request(folder))
            raise StateError(f"the job in {out} has not drained. Is it running?")
        time.sleep(1)
