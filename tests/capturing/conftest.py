import pytest

from tests.seed import production_trace


@pytest.fixture
def trace(sandbox, monkeypatch):
    monkeypatch.setenv("OPIK_PROJECT_NAME", "support-bot")
    given = {"question": "what is your refund window?"}
    return production_trace(sandbox, given, {"output": "Refunds come within 24 hours"})


@pytest.fixture
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
