import pytest
from hypothesis import Phase, settings

# Failures are not shrunk: an example here can take seconds.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, phases=[Phase.generate]
)
settings.load_profile("seeded")

DUMMY_KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
DUMMY_KEYS |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture
def dummy_keys(monkeypatch):
    """So that no client looks for real ones."""
    for name, value in DUMMY_KEYS.items():
        monkeypatch.setenv(name, value)
