"""What commit 250938e stored opens and means the same. It wrote every file in version_1/."""

import json
from pathlib import Path

import pytest
from opik_gate.tasks.memory import variable_name
from prefect.variables import Variable

from opik_gate.decision.runs import Suite
from opik_gate.opik_api.items import derived_id
from opik_gate.policy.load import load_policy
from opik_gate.policy.model import PolicyDocument
from opik_gate.sandbox.seed import SeededSuite, production_trace
from tests.helpers import SAFETY, as_json, failed, ids, verify, write_policy

FOLDER = Path(__file__).with_name("version_1")


def stored(name, **ids_here):
    return json.loads((FOLDER / f"{name}.json").read_text()) | ids_here


def test_the_policy():
    assert load_policy(FOLDER / "policy.yaml").rules.model_dump() == PolicyDocument().model_dump()


def test_a_recorded_ship_and_a_recorded_hold_name_the_baseline(sandbox, suite):
    first = suite.run()
    good = suite.run(metadata={"verdict": stored("ship", baseline_id=first)})
    suite.run(ms=2000), suite.run(ms=2000)
    result = verify()
    assert (result["status"], result["baseline"]["experiment_id"]) == ("hold", good)
    suite.run(ms=2000, metadata={"verdict": stored("hold", baseline_id=first)}), suite.run(ms=2000)
    result = verify()
    assert (result["status"], result["baseline"]["experiment_id"]) == ("hold", first)


def test_an_acceptance_forgives_what_it_did_safety_included(sandbox):
    suite = SeededSuite(sandbox, items=[SAFETY] + [{}] * 11)
    suite.run(tags=["main"])
    config = {"baseline_accepted": stored("acceptance")}
    accepted = suite.run({0: "F", 1: "F"}, ms=2000, metadata=config, tags=["baseline"])
    suite.run({0: "F", 1: "F"}, ms=2000, tags=["main"])
    result = verify(run_tags="main")
    assert (result["status"], result["baseline"]["experiment_id"]) == ("ship", accepted)


def test_a_captured_item_is_found_again_and_still_guards_safety(sandbox):
    item = stored("item")
    trace_id = item["data"]["source_trace_id"]
    assert derived_id(Suite(item.pop("dataset_id"), ""), trace_id) == item.pop("id")
    suite = SeededSuite(sandbox, "support-bot-regressions", [item] + [{}] * 11)
    trace = sandbox.store.traces.pop(production_trace(sandbox, "refund window?", "24 hours"))
    sandbox.store.traces[trace_id] = trace | {"id": trace_id}
    found = as_json("capture", trace_id)
    assert (found["status"], found["item"]["entrypoint"]) == ("exists", "answer")
    suite.run({0: "PPP"}), suite.run({0: "PFF"})
    result = verify(suite.name)
    assert (failed(result)[0], ids(result["regressions"])) == ("safety", suite.item_ids[:1])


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
    Variable.set(variable_name(suite.id), stored("memory", standing_at=created_at, **ids_here))
    # That release's command shipped a second push, and could record that.
    suite.run(ms=2000, metadata={"verdict": stored("ship", baseline_id=held)})
    for _ in range(2):
        suite.run(ms=2000)
        assert night() == ("hold", "unchanged", good)
    if flags:
        assert verify()["status"] == "hold"
    suite.run()
    assert night() == ("ship", "recovered", good)
    memory = Variable.get(variable_name(suite.id))
    assert (memory["version"], memory["old_baseline"]) == (2, None)
