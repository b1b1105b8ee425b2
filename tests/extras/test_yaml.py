"""Needs the `yaml` extra."""

import subprocess
import sys

from tests import jobs


def test_the_yaml_sample_equals_the_local_job(tmp_path):
    (tmp_path / "pipeline").symlink_to(jobs.ROOT / "pipeline")
    options = "--yaml_pipeline_file=pipeline/tickets.yaml", "--runner=FnApiRunner"
    subprocess.run(
        [sys.executable, "-m", "apache_beam.yaml.main", *options], cwd=tmp_path, check=True
    )
    jobs.run(tmp_path / "local", jobs.ROOT / "pipeline/samples/tickets.jsonl")
    expected = jobs.predictions(tmp_path / "local")
    assert jobs.predictions(tmp_path / "out/yaml") == expected
    unsure = [row for row in expected if (row["confidence"] or 0) < 0.5]
    assert jobs.in_order(jobs.rows(tmp_path / "out/yaml/unsure")) == unsure
    assert "delivery" in jobs.cli("show", tmp_path / "out/yaml").stdout
