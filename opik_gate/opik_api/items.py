"""Writing one item into a suite, and finding it again."""

import re
from hashlib import sha256
from typing import Any
from uuid import UUID

import httpx
from opik import id_helpers
from opik.evaluation.suite_evaluators.llm_judge import config, metric

from opik_gate.concurrency import in_parallel
from opik_gate.decision.runs import Suite
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import TRY_AGAIN, BadRead, Opik, Refused, rereading
from opik_gate.opik_api.pages import equals, read_list
from opik_gate.opik_api.suites import look_up_suite

REGRESSION_TAG = "regression"
_FIRST_WITH_WRITE_LOCK = (2, 2, 8)


def derived_id(suite: Suite, origin: str) -> str:
    """Opik upserts by id, so retries and rivals write one item. It only checks the UUID version."""
    bits = int.from_bytes(sha256(f"{suite.id}\n{origin}".encode()).digest()[:16])
    return str(UUID(int=bits & ~(0xF << 76 | 0b11 << 62) | 7 << 76 | 0b10 << 62))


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


def find_item(opik: Opik, suite: Suite, item_id: str, trace_id: str | None) -> wire.Item | None:
    """Look in the latest version, by filter, so that the suite's size does not matter."""
    filters = [equals("id", item_id)]
    if trace_id:  # we keep the trace in the data; Opik's UI keeps it on the item
        filters += [equals("data", trace_id, "source_trace_id"), equals("trace_id", trace_id)]
    path = f"datasets/{suite.id}/items"
    found = in_parallel(lambda one: read_list(opik, path, wire.Item, filters=[one]), filters)
    return next((item for items in found for item in items), None)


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
