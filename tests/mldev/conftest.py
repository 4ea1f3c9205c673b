import pytest

from tests.support.mldev import started


@pytest.fixture
def device():
    """A started accelerator with two queue pairs of 64 descriptors."""
    with started(queue_pairs=2) as device:
        yield device
