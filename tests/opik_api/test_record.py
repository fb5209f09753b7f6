from opik_gate.sandbox.web import Reply, refuse
from tests.helpers import as_json, assert_blocked, cli, failing, verify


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
    assert verdict.keys() == {"status", "policy", "failed", "at", "baseline_id"}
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


def test_accept_tags_the_run_and_keeps_everything_else(sandbox, suite):
    run = suite.run({0: "F"}, metadata={"git_sha": "a"}, tags=["main"])
    assert as_json("accept", run, "--reason", "on purpose")["status"] == "accepted"
    record = sandbox.store.experiments[run].record
    assert (record["tags"], record["metadata"]["git_sha"]) == (["baseline", "main"], "a")
    assert record["metadata"]["baseline_accepted"].keys() == {"reason", "at"}


def test_accept_refuses_a_run_that_could_be_no_baseline(sandbox, suite):
    assert_blocked(as_json("accept", suite.run(default="U"), "--reason", "x"), "judge failed")
    assert_blocked(as_json("accept", suite.run({0: "-"}), "--reason", "x"), "11 of 12")
    assert_blocked(as_json("accept", suite.run(), "--reason", " "), "needs a reason")
    assert cli("accept", suite.run()).exit_code == 2
    assert sandbox.writes == 0
