import sys
import textwrap
import uuid
from pathlib import Path

import pytest

from tests.helpers import write_policy
from tests.seed import SeededSuite, evaluators

QUESTIONS = ["refund", "card", "hours"]


@pytest.fixture
def shop(sandbox):
    """Three items that pass when the answer says `right`. The second is a safety item."""
    items = [
        {"data": {"input": {"question": question}}, "evaluators": evaluators("Says right")}
        for question in QUESTIONS
    ]
    items[1]["tags"] = ["safety"]
    write_policy(min_items=1, latency_p90_max_increase="off")
    return SeededSuite(sandbox, items=items)


@pytest.fixture
def module(monkeypatch):
    """Writes a module into the working directory, and returns its name."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source):
        name = f"app_{uuid.uuid4().hex}"
        Path(f"{name}.py").write_text(textwrap.dedent(source))
        return name

    return write
