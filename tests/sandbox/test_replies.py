"""The stand-in's replies, against the models that Opik's SDK generates from the server's API."""

import json

import httpx
import pytest
from opik.rest_api import types
from pydantic import BaseModel

from opik_gate.sandbox.slack import refusal
from tests.seed import SeededSuite


def unknown_fields(value):
    if isinstance(value, BaseModel):
        yield from value.model_extra or ()
        value = [getattr(value, name) for name in type(value).model_fields]
    if isinstance(value, list):
        for part in value:
            yield from unknown_fields(part)


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("projects", types.ProjectPagePublic),
        ("datasets", types.DatasetPagePublic),
        ("datasets/{suite}/versions", types.DatasetVersionPagePublic),
        ("datasets/{suite}/items", types.DatasetItemPagePublic),
        (
            "datasets/{suite}/items/experiments/items?experiment_ids={runs}",
            types.DatasetItemPageCompare,
        ),
        ("experiments", types.ExperimentPagePublic),
        ("traces?project_name=support-bot", types.TracePagePublic),
        ("spans?project_name=support-bot", types.SpanPagePublic),
    ],
)
def test_replies_fit_the_generated_models(sandbox, path, model):
    suite = SeededSuite(sandbox, items=5, trials=2)
    run = suite.run(
        {0: "F", 1: "C", 2: "U", 3: "M"}, metadata={"a": 1}, prompt_versions=[{"id": "p"}]
    )
    path = path.format(suite=suite.id, runs=json.dumps([run]))
    page = model.model_validate(httpx.get(f"{sandbox.url}/api/v1/private/{path}").json())
    assert page.content
    # The generated model calls a prompt version's `id` by another name than the server does.
    assert list(unknown_fields(page)) == (["id"] if path == "experiments" else [])


def section(text):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ({"blocks": [section("x" * 3000)]}, None),
        ({}, "no_text"),
        ({"text": "x" * 4001}, "msg_too_long"),
        ({"blocks": [section("x" * 3001)]}, "invalid_blocks"),
        ({"blocks": [section("")]}, "invalid_blocks"),
        ({"blocks": [section("x")] * 51}, "invalid_blocks"),
        (
            {"blocks": [{"type": "rich_text", "elements": [{"type": "link", "url": "x"}]}]},
            "invalid_blocks",
        ),
        ({"blocks": [section("x" * 3000)] * 4}, "msg_blocks_too_long"),
    ],
)
def test_the_sink_refuses_what_slack_refuses(message, error):
    assert refusal(message) == error
