import json

import pytest

from heddle.sandbox import binaries
from heddle.sandbox.cluster import sandbox
from tests.e2e.harness import Cluster

HEDDLES_WRITES = {"level": "Metadata", "users": ["heddle"], "verbs": ["create", "update", "patch", "delete"]}


@pytest.fixture(scope="session")
def plane():
    """Kubernetes' taint controller is off, so that every eviction is Heddle's."""
    with sandbox(binaries.find(), [], taint_eviction=False, audit=[HEDDLES_WRITES]) as running:
        yield running


@pytest.fixture
def cluster(plane):
    """An empty cluster and a namespace of the test's own. Heddle must log nothing but JSON, and no error."""
    fresh = Cluster(plane)
    yield fresh
    logs = fresh.clean_up()
    print(logs)
    errors = [entry for entry in map(json.loads, logs.splitlines()) if entry["level"] in ("error", "critical")]
    # Tests provoke the faults that plugins and Kopf report.
    assert [
        entry
        for entry in errors
        if entry["event"] != "plugin failed" and "kopf" not in entry.get("logger", "") + entry["event"]
    ] == []
