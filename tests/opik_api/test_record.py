from opik_gate.sandbox.web import Reply, refuse
from tests.helpers import cli, failing, verify


def test_record_merges_into_the_config_as_it_is_now(sandbox, suite):
    baseline = suite.run()
    config = {"git_sha": "b", "nested": {"big": 2**70, "list": [1.5, None]}}
    record = sandbox.store.experiments[suite.run({0: "F"}, metadata=dict(config))].record

    def edit_meanwhile(request, serve):
        if request.path.endswith("/spans"):
            record["metadata"]["added"] = "meanwhile"
        return serve()

    sandbox.fault = edit_meanwhile
    assert verify("suite", "--record")["recorded"]
    verdict = record["metadata"].pop("verdict")
    assert record["metadata"] == config | {"added": "meanwhile"}
    assert verdict.keys() == {
        "status",
        "policy",
        "failed",
        "passed_gate",
        "checkpoint",
        "at",
        "baseline_id",
    }
    assert (verdict["status"], verdict["baseline_id"]) == ("hold", baseline)
    assert (verdict["failed"], verdict["policy"]["min_items"]) == (["regressions", "pass_rate"], 10)


def test_blocked_is_never_recorded(sandbox, suite):
    suite.run(), suite.run({0: "-"})
    assert verify("suite", "--record")["recorded"] is False
    assert sandbox.writes == 0


def test_the_verdict_stands_when_recording_fails(sandbox, suite):
    suite.run(), suite.run()
    for reply in (refuse(500, "down"), Reply(200, b"<html>Sign in</html>")):
        sandbox.fault = failing("/experiments/", reply, method="PATCH")
        result = verify("suite", "--record")
        assert (result["status"], result["recorded"]) == ("ship", False)
        assert "not recorded" in cli("verify", "suite", "--record").stdout


def test_a_config_that_is_no_object_is_left_alone(sandbox, suite):
    suite.run(), suite.run(metadata=["a", "b"])
    assert verify("suite", "--record")["recorded"] is False
    assert sandbox.writes == 0


def test_an_unchanged_verdict_is_not_written_again(sandbox, suite):
    suite.run(), suite.run({0: "F"})
    assert [verify("suite", "--record")["recorded"] for _ in range(2)] == [True, True]
    assert sandbox.writes == 2  # the verdict, and the hold's mark on its baseline


def test_the_verdict_is_on_show_beside_the_users_own_tags_and_scores(sandbox, suite):
    suite.run()
    record = sandbox.store.experiments[suite.run({0: "C"}, tags=["gate:ci"])].record
    record["experiment_scores"] = [{"name": "f1", "value": 0.5}]
    for policy, tag, score in (
        ({}, "hold", 0),
        ({"max_regressions": 1, "pass_rate": 0}, "ship", 1),
    ):
        verify("suite", "--record", **policy)
        assert record["tags"] == ["gate:ci", f"gate:{tag}"]
        assert [tuple(one.values()) for one in record["experiment_scores"]] == [
            ("f1", 0.5),
            ("gate", score),
        ]


def test_a_config_that_opik_may_have_masked_is_never_written_back(sandbox, suite):
    suite.run()
    run = suite.run(metadata={"contact": "write to [REDACTED]"})
    result = verify("suite", "--record")
    assert (result["status"], result["recorded"], "[REDACTED]" in result["notes"][-1]) == (
        "ship",
        False,
        True,
    )
    assert cli("accept", run, "--reason", "fine").exit_code == 5
    assert [list(r.body) for r in sandbox.requests if r.method == "PATCH"] == [
        ["tags_to_add", "tags_to_remove", "experiment_scores"]
    ]
