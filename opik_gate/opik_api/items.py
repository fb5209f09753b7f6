"""Writing one item into a suite, and finding it again."""

import re
from hashlib import sha256
from typing import Any

import httpx
from opik import id_helpers
from opik.evaluation.suite_evaluators.llm_judge import config, metric

from opik_gate.concurrency import in_parallel
from opik_gate.decision.runs import Suite
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import TRY_AGAIN, BadRead, Opik, Refused, rereading
from opik_gate.opik_api.pages import equals
from opik_gate.opik_api.suites import look_up_suite

REGRESSION_TAG = "regression"
_FIRST_WITH_WRITE_LOCK = (2, 2, 8)


def derived_id(suite: Suite, trace_id: str | None, description: str = "") -> str:
    """Opik upserts by id, so retries and rivals write one item.

    It must be a UUIDv7. Its time is the trace's, else the suite's, since Opik sorts items by it.
    """
    origin = trace_id or " ".join(description.casefold().split())
    digest = sha256(f"{suite.id}\n{origin}".encode()).hexdigest()
    return f"{(trace_id or suite.id)[:13]}-7{digest[:3]}-8{digest[3:6]}-{digest[6:18]}"


def create_suite(opik: Opik, name: str, project: wire.Named) -> Suite:
    body = {"name": name, "project_name": project.name, "type": "evaluation_suite"}

    def create() -> Suite:
        try:
            opik.write("POST", "datasets", body | {"tags": [REGRESSION_TAG]})
        except Refused as refusal:
            if refusal.status != httpx.codes.CONFLICT:  # a rival, or our own lost reply
                raise
        created_in = opik.find("projects/retrieve", wire.Named, {"name": project.name})
        if suite := look_up_suite(opik, name, created_in):
            return suite
        raise BadRead(f"The suite '{name}' is not there after creating it.", TRY_AGAIN)

    return rereading(create)


def item_of_trace(opik: Opik, suite: Suite, trace_id: str) -> wire.Item | None:
    """We keep the trace in the item's data; Opik's UI keeps it on the item."""
    filters = [equals("data", trace_id, "source_trace_id"), equals("trace_id", trace_id)]
    filters.append(equals("id", derived_id(suite, trace_id)))  # whatever was edited out of it
    found = in_parallel(lambda one: _find_item(opik, suite, one), filters)
    return next((item for item in found if item), None)


def item_by_id(opik: Opik, suite: Suite, item_id: str) -> wire.Item | None:
    return _find_item(opik, suite, equals("id", item_id))


def _find_item(opik: Opik, suite: Suite, filter: dict[str, str]) -> wire.Item | None:
    """In the latest version, by filter, so that the suite's size does not matter."""

    def look() -> wire.Item | None:
        page = opik.get(
            f"datasets/{suite.id}/items", wire.Page[wire.Item], filters=[filter], size=1
        )
        # Not the reverse: older servers count an `id` filter on another column, and say 0 of 1.
        if page.total and not page.content:
            raise BadRead("Opik counted an item that it did not send.", TRY_AGAIN)
        return next(iter(page.content), None)

    return rereading(look)


def put_item(opik: Opik, suite: Suite, item: dict[str, Any]) -> None:
    # A new group makes a new version. With none, Opik would edit the one that old runs point to.
    body = {"dataset_id": suite.id, "batch_group_id": id_helpers.generate_id(), "items": [item]}
    opik.write("PUT", "datasets/items", body)


def latest_version(opik: Opik, suite: Suite) -> str | None:
    version = opik.get(f"datasets/{suite.id}", wire.Dataset).latest_version
    return version.version_name if version else None


def orders_writers(opik: Opik) -> bool:
    """Before 2.2.8, two writers both succeed and one's item is lost. `latest` could be either."""
    reply = opik.find("/is-alive/ver", dict[str, Any]) or {}
    numbers = re.findall(r"\d+", str(reply.get("version", "")))[:3]
    return tuple(map(int, numbers)) >= _FIRST_WITH_WRITE_LOCK


def evaluator(assertions: list[str]) -> dict[str, Any]:
    """What `suite.insert` stores, built without an LLMJudge, which would import LiteLLM."""
    judge = config.LLMJudgeConfig(
        model=config.LLMJudgeModelConfig(
            customParameters={"reasoning_effort": config.DEFAULT_REASONING_EFFORT}
        ),
        messages=[
            config.LLMJudgeMessage(role="SYSTEM", content=metric.LLM_JUDGE_SYSTEM_PROMPT),
            config.LLMJudgeMessage(role="USER", content=metric.LLM_JUDGE_USER_TEMPLATE),
        ],
        variables={"input": "input", "output": "output"},
        schema=[
            config.LLMJudgeSchemaItem(name=a, type="BOOLEAN", description=a) for a in assertions
        ],
    )
    return {"name": judge.name, "type": "llm_judge", "config": judge.model_dump(by_alias=True)}
