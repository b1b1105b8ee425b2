"""Needs the `gcp` extra. Nothing here runs on Dataflow: the job is built and not sent."""

import json
import socket

import pytest
from apache_beam.portability.api import beam_runner_api_pb2 as api

from pipeline import main
from tests.jobs import ROOT

METADATA = json.loads((ROOT / "deploy/dataflow/metadata.json").read_text())


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("tests have no network")

    for owner, name in (
        (socket.socket, "connect"),
        (socket.socket, "connect_ex"),
        (socket, "getaddrinfo"),
    ):
        monkeypatch.setattr(owner, name, refuse)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    yield
    assert attempts == []


def test_the_templates_parameters_are_the_entry_points():
    ours = {action.dest: not action.required for action in main.parser()._actions[1:]}
    assert {p["name"]: p.get("isOptional", False) for p in METADATA["parameters"]} == ours
    assert all(parameter["label"] and parameter["helpText"] for parameter in METADATA["parameters"])


def test_the_job_graph_builds(tmp_path):
    parameters = {
        "input": "pubsub://project/tickets?id_attribute=uid&timestamp_attribute=sent",
        "label_input": "pubsub://project/labels",
        "publish": "pubsub://project/predictions",
        "job_file": ROOT / "pipeline/tickets.toml",
        **{"out": tmp_path, "model": "multinomial", "label_field": "queue"},
        **{"runner": "DataflowRunner", "project": "project", "region": "europe-west1"},
        **{
            "temp_location": "gs://bucket/tmp",
            "sdk_container_image": "image",
            "sdk_location": "container",
        },
    }
    result = main.main(
        [*(f"--{n}={value}" for n, value in parameters.items()), "--no_auth", "--dry_run=true"]
    )
    transforms = result.job.proto_pipeline.components.transforms.values()
    by_name = {transform.unique_name: transform.spec.payload for transform in transforms}
    read = api.PubSubReadPayload.FromString(by_name["Read tickets/Read"])
    assert (read.id_attribute, read.timestamp_attribute) == ("uid", "sent")
    assert read.subscription == "projects/project/subscriptions/tickets"
    (learn,) = (
        api.ParDoPayload.FromString(transform.spec.payload)
        for transform in transforms
        if transform.unique_name.startswith("PredictAndLearn/Learn") and not transform.subtransforms
    )
    assert (set(learn.state_specs), len(learn.side_inputs)) == ({"stamp", "log", "spare"}, 0)
