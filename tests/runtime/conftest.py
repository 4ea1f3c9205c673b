import pytest

from tests.support import networks


@pytest.fixture(scope="session")
def affine():
    """Shared between tests, so none may register a callback on it."""
    return networks.affine()
