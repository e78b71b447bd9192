"""These tests get an API server with no nodes, so that they can run beside those that have them."""

import pytest


@pytest.fixture(scope="session")
def cluster():
    pytest.fail("a test that needs nodes belongs in e2e/nodes; here, use `control_plane`")
