"""What earlier releases stored opens and means the same.

Commit 250938e wrote version_1/, and df7f8a5 version_2/. The items lack the SDK's judge prompt.
"""

import json
from datetime import datetime
from pathlib import Path

import pytest
from opik_gate.tasks.memory import variable_name
from prefect.variables import Variable

from opik_gate.decision.runs import Suite
from opik_gate.opik_api.items import derived_id
from opik_gate.policy.load import load_policy
from opik_gate.policy.model import PolicyDocument
from tests.helpers import SAFETY, as_json, failed, ids, verify, write_policy
from tests.seed import SeededSuite, production_trace

HERE = Path(__file__).parent
VERSIONS = pytest.mark.parametrize("version", [1, 2])


def stored(version, name, **ids_here):
    return json.loads((HERE / f"version_{version}/{name}.json").read_text()) | ids_here


@pytest.mark.parametrize(
    ("version", "keys"), [(1, {}), (2, {"suite_growth": "compare", "latency_confidence": 0.95})]
)
def test_the_policy(version, keys):
    """Version 2's also sets history_runs."""
    rules = load_policy(HERE / f"version_{version}/policy.yaml").rules
    assert rules.model_dump() == PolicyDocument(**keys).model_dump()


@VERSIONS
def test_a_recorded_ship_and_a_recorded_hold_name_the_baseline(sandbox, suite, version):
    first = suite.run()
    good = suite.run(metadata={"verdict": stored(version, "ship", baseline_id=first)})
    suite.run(ms=2000), suite.run(ms=2000)
    result = verify()
    assert (result["status"], result["baseline"]["experiment_id"]) == ("hold", good)
    (
        suite.run(ms=2000, metadata={"verdict": stored(version, "hold", baseline_id=first)}),
        suite.run(ms=2000),
    )
    result = verify()
    assert (result["status"], result["baseline"]["experiment_id"]) == ("hold", first)


def test_an_acceptance_forgives_what_it_did_safety_included(sandbox):
    suite = SeededSuite(sandbox, items=[SAFETY] + [{}] * 11)
    suite.run(tags=["main"])
    config = {"baseline_accepted": stored(1, "acceptance")}
    accepted = suite.run({0: "F", 1: "F"}, ms=2000, metadata=config, tags=["baseline"])
    suite.run({0: "F", 1: "F"}, ms=2000, tags=["main"])
    result = verify(run_tags="main")
    assert (result["status"], result["baseline"]["experiment_id"]) == ("ship", accepted)


def test_a_second_versions_acceptance_forgives_the_safety_failures_that_it_lists(sandbox):
    acceptance = stored(2, "acceptance")
    suite = SeededSuite(sandbox, items=[SAFETY | {"id": acceptance["safety_items"][0]}, SAFETY])
    suite.run()
    suite.run(default="F", metadata={"baseline_accepted": acceptance}, tags=["baseline"])
    suite.run(default="F")
    assert ids(verify(min_items=1)["review_items"]) == [None, suite.item_ids[1]]


@VERSIONS
def test_an_open_hold_on_an_item_outlasts_the_first_checkpoint(suite, version):
    good = suite.run()
    suite.run({0: "F"}, metadata={"verdict": stored(version, "hold", baseline_id=good)})
    for _ in range(2):
        suite.run({0: "F"})
        [regression] = verify("suite", "--record")["regressions"]
        assert regression["last_passed"]["experiment_id"] == good


@pytest.mark.usefixtures("prefect", "webhook")
def test_a_hold_that_the_second_version_announced_is_not_news(sandbox):
    memory = stored(2, "memory")
    ends = memory["told"]["slack"]["hold"]["items"]
    items = [SAFETY | {"id": stored(2, "acceptance")["safety_items"][0]}]
    items += [{"id": f"01a2e253-835a-7d84-847b-2e68{ends[1]}"}] + [{}] * 10
    suite = SeededSuite(sandbox, items=items)
    suite.clock = datetime.fromisoformat(memory["told"]["slack"]["hold"]["created_at"]).timestamp()
    Variable.set(variable_name(suite.id), memory)
    write_policy(), suite.run(), suite.run({0: "F", 1: "F"}, ms=2000)
    assert [one["change"] for one in as_json("nightly")["results"]] == ["unchanged"]
    suite.run()
    assert [one["change"] for one in as_json("nightly")["results"]] == ["recovered"]


@VERSIONS
def test_a_captured_item_is_found_again_and_still_guards_safety(sandbox, version):
    item = stored(version, "item")
    trace_id = item["data"]["source_trace_id"]
    assert derived_id(Suite(item.pop("dataset_id"), ""), trace_id) == item.pop("id")
    suite = SeededSuite(sandbox, "support-bot-regressions", [item] + [{}] * 11)
    trace = sandbox.store.traces.pop(production_trace(sandbox, "refund window?", "24 hours"))
    sandbox.store.traces[trace_id] = trace | {"id": trace_id}
    found = as_json("capture", trace_id)
    assert (found["status"], found["item"]["entrypoint"]) == ("exists", "answer")
    suite.run({0: "PPP"}), suite.run({0: "FFF"})
    result = verify(suite.name)
    assert ("safety" in failed(result), ids(result["regressions"])) == (True, suite.item_ids[:1])


@pytest.mark.usefixtures("prefect", "webhook")
@pytest.mark.parametrize("flags", [[], ["--record"]])
def test_a_hold_in_the_nightlys_memory_is_still_open_and_is_not_news(sandbox, suite, flags):
    def night():
        [result] = as_json("nightly", *flags)["results"]
        return result["status"], result["change"], result["baseline"]["experiment_id"]

    write_policy()
    good, held = suite.run(), suite.run(ms=2000)
    created_at = sandbox.store.experiments[good].record["created_at"]
    ids_here = {"standing_id": good, "baseline_id": good, "candidate_id": held}
    Variable.set(variable_name(suite.id), stored(1, "memory", standing_at=created_at, **ids_here))
    # That release's command shipped a second push, and could record that.
    suite.run(ms=2000, metadata={"verdict": stored(1, "ship", baseline_id=held)})
    for _ in range(2):
        suite.run(ms=2000)
        assert night() == ("hold", "unchanged", good)
    if flags:
        assert verify()["status"] == "hold"
    suite.run()
    assert night() == ("ship", "recovered", good)
    memory = Variable.get(variable_name(suite.id))
    assert (memory["version"], memory["old_baseline"]) == (2, None)
