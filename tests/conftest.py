import json
import os
from pathlib import Path

import pytest
import tokpool
from hypothesis import HealthCheck, settings

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

pytest.register_assert_rewrite("same")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--qualify", metavar="GROUP", help="run only the tests that vouch for this group of methods")
    parser.addoption("--record", type=Path, help="trust this record of known code in the place of tokpool's own")


def pytest_configure(config):
    if file := config.getoption("--record"):
        from tokpool._fingerprints import check

        check.RECORD.update(json.loads(file.read_text()))


def pytest_collection_modifyitems(config, items):
    if group := config.getoption("--qualify"):
        items[:] = [item for item in items if any(group in mark.args for mark in item.iter_markers("qualifies"))]


@pytest.fixture
def restored_settings():
    before = tokpool.configure()
    yield
    tokpool.configure(**before)
