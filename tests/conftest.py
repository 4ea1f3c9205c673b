import os
import pathlib
import sys

import hypothesis
import pytest

from tests.support.requirements import require

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", TOPHUB_LOCATION="NONE")
sys.modules["openvino_telemetry"] = None

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
hypothesis.settings.load_profile("seeded")

SHARED = pathlib.Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public models, archives and golden vectors that lies beside the checkout."""
    require(SHARED.is_dir(), f"the test data folder {SHARED} is absent")
    return SHARED
