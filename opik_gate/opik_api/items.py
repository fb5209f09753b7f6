"""Writing items into a suite, and finding them again."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import takewhile
from typing import Any

import httpx

from opik_gate.decision.runs import Suite
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import TRY_AGAIN, BadRead, Opik, Refused, rereading
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.pages import equals, read_list
from opik_gate.opik_api.sdk import id_helpers, judge_config, judge_prompts
from opik_gate.opik_api.suites import as_suite, look_up_suite

REGRESSION_TAG = "regression"
_NEWEST_VERSIONS = 100


def derived_id(suite: Suite, trace_id: str | None, description: str = "") -> str:
    """Opik upserts by id, so a retry or a simultaneous capture writes the same item.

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
            if refusal.status != httpx.codes.CONFLICT:  # another capture, or our own lost reply
                raise
        created_in = opik.find("projects/retrieve", wire.Named, {"name": project.name})
        if suite := look_up_suite(opik, name, created_in):
            return suite
        raise BadRead(f"The suite '{name}' is not there after creating it.", TRY_AGAIN)

    return rereading(create)


def find_item(opik: Opik, item_id: str) -> tuple[Suite, wire.WholeItem] | None:
    """In whichever suite has it today. Opik itself answers from any version, deleted ones too."""
    owner = opik.find(f"datasets/items/{item_id}", wire.OfDataset)
    dataset = owner and opik.find(f"datasets/{owner.dataset_id}", wire.Dataset)
    if not dataset:
        return None
    item = item_by_id(opik, suite := as_suite(dataset), item_id)
    return (suite, item) if item else None


def item_of_trace(opik: Opik, suite: Suite, trace_id: str) -> wire.WholeItem | None:
    """We keep the trace in the item's data; Opik's UI keeps it on the item."""
    filters = [equals("data", trace_id, "source_trace_id"), equals("trace_id", trace_id)]
    filters.append(equals("id", derived_id(suite, trace_id)))  # whatever was edited out of it
    found = in_parallel(lambda one: _by_filter(opik, suite, one), filters)
    return next((item for item in found if item), None)


def item_by_id(opik: Opik, suite: Suite, item_id: str) -> wire.WholeItem | None:
    return _by_filter(opik, suite, equals("id", item_id))


def all_items(opik: Opik, suite: Suite, version: str | None = None) -> dict[str, wire.WholeItem]:
    """Of the version with this hash, else of the latest."""
    items = read_list(opik, f"datasets/{suite.id}/items", wire.WholeItem, 2000, version=version)
    return {item.id: item for item in items}


def put_items(opik: Opik, suite: Suite, items: Sequence[wire.WholeItem]) -> None:
    # A new group makes a new version. With none, Opik would edit the one that old runs point to.
    body = {"dataset_id": suite.id, "batch_group_id": id_helpers.generate_id()}
    for start in range(0, len(items), 1000):
        opik.write("PUT", "datasets/items", body | {"items": items[start : start + 1000]})


def latest_version(opik: Opik, suite: Suite) -> str | None:
    return as_suite(opik.get(f"datasets/{suite.id}", wire.Dataset)).latest_version


def lost_since(opik: Opik, suite: Suite, version_name: str | None) -> list[wire.WholeItem]:
    """Items that a later version added or edited, and that the latest lacks.

    Before 2.2.8, two writers can both start from one version, and the slower one's result wins.
    """
    path = f"datasets/{suite.id}/versions"
    versions = opik.get(path, wire.Page[wire.Version], size=_NEWEST_VERSIONS).content
    later = list(takewhile(lambda version: version.version_name != version_name, versions))
    if len(later) < 2:
        return []
    before = all_items(opik, suite, versions[len(later)].version_hash) if version_name else {}
    now, lost = all_items(opik, suite), {}
    for version in reversed(later):
        for id_, item in all_items(opik, suite, version.version_hash).items():
            if item != before.get(id_) and now.get(id_) == before.get(id_):
                lost[id_] = item
    return list(lost.values())


def evaluator(assertions: list[str]) -> dict[str, Any]:
    """What `suite.insert` stores, built without an LLMJudge, which would import LiteLLM."""
    config = judge_config
    judge = config.LLMJudgeConfig(
        model=config.LLMJudgeModelConfig(
            customParameters={"reasoning_effort": config.DEFAULT_REASONING_EFFORT}
        ),
        messages=[
            config.LLMJudgeMessage(role="SYSTEM", content=judge_prompts.LLM_JUDGE_SYSTEM_PROMPT),
            config.LLMJudgeMessage(role="USER", content=judge_prompts.LLM_JUDGE_USER_TEMPLATE),
        ],
        variables={"input": "input", "output": "output"},
        schema=[
            config.LLMJudgeSchemaItem(name=a, type="BOOLEAN", description=a) for a in assertions
        ],
    )
    return {"name": judge.name, "type": "llm_judge", "config": judge.model_dump(by_alias=True)}


def _by_filter(opik: Opik, suite: Suite, filter: dict[str, str]) -> wire.WholeItem | None:
    """In the latest version, so that the suite's size does not matter."""

    def look() -> wire.WholeItem | None:
        path = f"datasets/{suite.id}/items"
        page = opik.get(path, wire.Page[wire.WholeItem], filters=[filter], size=1)
        # Not the reverse: older servers count an `id` filter on another column, and say 0 of 1.
        if page.total and not page.content:
            raise BadRead("Opik counted an item that it did not send.", TRY_AGAIN)
        return next(iter(page.content), None)

    return rereading(look)
