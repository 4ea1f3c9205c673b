"""Outside material that some tests need."""

import os

import pytest


def require(present, reason):
    """Skip a test whose outside material is absent; in CI, fail it."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
