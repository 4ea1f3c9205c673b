import pytest

import hybrid
from hybrid import demo
from tests.support.archives import saved_members


@pytest.fixture(scope="session")
def digits():
    return hybrid.compile(demo.MODEL)


@pytest.fixture(scope="session")
def digits_members(digits):
    return saved_members(digits)


@pytest.fixture
def archives(shared):
    return shared / "archives"
