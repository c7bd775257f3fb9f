from contextlib import ExitStack

import pytest

from benchmarks.mock_llm import mock_llm
from learningmachine.llm import client
from tests.llm.support import truth


@pytest.fixture
def llm(monkeypatch):
    """Starts a mock, which by default gives the right labels. Retries hardly wait."""
    monkeypatch.setattr(client, "_FIRST_PAUSE", 0.001)
    monkeypatch.delenv(client.KEY, raising=False)
    with ExitStack() as stack:
        yield lambda reply=truth: stack.enter_context(mock_llm(reply))
