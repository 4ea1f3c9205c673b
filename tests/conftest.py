import os
import pathlib
import sys

import hypothesis
import pytest

from tests.support.fuzzing import Campaign
from tests.support.requirements import require

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", TOPHUB_LOCATION="NONE")
sys.modules["openvino_telemetry"] = None
os.environ["COLUMNS"] = "160"  # Tables wrap to the terminal, whose width must not decide a test.

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
hypothesis.settings.load_profile("seeded")

SHARED = pathlib.Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--fuzz", type=int, metavar="COUNT", help="Run only the fuzz tests, with this many inputs each.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--fuzz"):
        items[:] = [item for item in items if "fuzz" in item.fixturenames]


@pytest.fixture
def fuzz(request, tmp_path):
    """`fuzz(parse, samples, count=300, ...)` fails if a damaged sample gives anything but a result or an `Error`."""

    def run(parse, samples, count=300, **options):
        campaign = Campaign(parse, list(samples), request.config.getoption("--fuzz") or count, **options)
        outcome = campaign.run()
        reports = []
        for kind, (number, details) in outcome.faults.items():
            data, path = campaign.input(number), tmp_path / f"input_{number}"
            path.write_bytes(data if isinstance(data, bytes) else repr(data).encode())
            reports.append(f"{path} gives {kind}\n{details}")
        if reports:
            pytest.fail("\n".join(reports), pytrace=False)
        print(f"{campaign.count} inputs: {outcome.accepted} accepted, {outcome.refused} refused")
        assert outcome.refused, "No input was refused, so the damage does not reach the parser."
        return outcome

    return run


@pytest.fixture(scope="session")
def shared():
    """The folder of public models, archives and golden vectors that lies beside the checkout."""
    require(SHARED.is_dir(), f"the test data folder {SHARED} is absent")
    return SHARED
