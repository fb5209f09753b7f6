import json
import subprocess
from pathlib import Path

import pytest

import opik_gate
from opik_gate.running.checkout import describe_checkout, local_changes
from opik_gate.sandbox.snapshots import take_snapshot
from opik_gate.sandbox.web import Reply
from tests.helpers import (
    BIN,
    as_json,
    assert_blocked,
    cli,
    failing,
    git,
    ids,
    row,
    write_policy,
)
from tests.seed import SeededSuite, evaluators

cases = pytest.mark.parametrize
GOOD = "def answer(question):\n    return 'right'\n"


def scripted(**outcomes):
    """Plays each question's letters in turn, and then passes."""
    left = {question: list(letters) for question, letters in outcomes.items()}

    def answer(question):
        letter = (left.get(question) or ["P"]).pop(0)
        return {"P": "right", "F": "wrong", "U": "garbled"}[letter]

    return answer


def run(**outcomes):
    return opik_gate.run(app=scripted(**outcomes))


def record_of(sandbox, result):
    return sandbox.store.experiments[result.run.experiment_id].record


def test_a_first_run_shows_its_results_and_exits_4(shop, module):
    app = module("def answer(question):\n    return 'no' if question == 'card' else 'right'")
    shown = cli("run", "--app", f"{app}:answer", COLUMNS="120")
    assert shown.exit_code == 4
    assert "first run, nothing to compare; 2 of 3 items passed" in shown.stdout
    assert "[failed] [safety] card" in shown.stdout
    assert "This run is the baseline" in shown.stdout


def test_noise_is_confirmed_away_and_listed(sandbox, shop):
    sandbox.model.garbles = "garbled"
    run()
    result = run(refund="F", card="C", hours="U")
    assert (result.status, result.run.repeats, result.candidate.pass_rate) == ("ship", 6, 1)
    assert [item.candidate_runs for item in result.flaky] == ["2/3", "2/3"]
    write_policy(min_items=1, latency_p90_max_increase="off", flaky_policy="count")
    assert len(opik_gate.verify("suite").regressions) == 2


def test_a_safety_items_judged_failure_is_never_outvoted_even_by_tagging_late(shop):
    run()
    result = run(card="F")
    assert (result.status, result.run.repeats) == ("hold", 0)
    assert run(refund="F").status == "ship"
    shop.tag(0, "safety")
    assert opik_gate.verify("suite").failed[0] == "safety"


def test_no_confirm_and_no_verify(sandbox, shop, module):
    run()
    app = module("def answer(question):\n    return 'no' if question == 'refund' else 'right'")
    args = ["--app", f"{app}:answer", "--tag", "main", "--config", "model=a=b"]
    result = as_json("run", "suite", *args, "--no-confirm", "--no-verify")
    assert (result["status"], result["run"]["trials"], result["recorded"]) == ("done", 3, False)
    record = sandbox.store.experiments[result["run"]["experiment_id"]].record
    assert record["metadata"] == {"model": "a=b", "judge_model": "gpt-5-nano", "app": args[1]}
    assert record["tags"] == ["main"]
    assert cli("run", "--config", "model").exit_code == 2


def test_a_broken_build_is_not_run_five_times(sandbox):
    SeededSuite(sandbox, items=[{"evaluators": evaluators("Says right")}] * 12)
    opik_gate.run(app=lambda question: "right")
    result = opik_gate.run(app=lambda question: "wrong")
    assert (result.status, result.run.trials) == ("hold", 12)
    assert "12 items did not pass, too many for noise" in result.notes[1]


@cases("named_by", ["item", "trace"])
def test_must_pass_holds_a_fix_that_did_not_work(sandbox, shop, named_by):
    trace = "01a2d563-18da-7fc0-943e-f9c860e053a2"
    shop.dataset.versions[-1].items[shop.item_ids[0]]["data"]["source_trace_id"] = trace
    named = shop.item_ids[0] if named_by == "item" else trace.upper()
    run(refund="FFFFF")
    assert opik_gate.run(app=scripted(refund="F"), must_pass=named).status == "hold"
    assert ids(as_json("verify", "suite", "--must-pass", named)["must_pass_failures"])
    assert as_json("verify", "suite")["status"] == "ship"
    fixed = opik_gate.run(app=scripted(), must_pass=named)
    assert (fixed.status, fixed.fixes[0].dataset_item_id) == ("ship", shop.item_ids[0])
    assert_blocked(as_json("verify", "suite", "--must-pass", ""), "No item")


def test_the_judge_is_the_option_else_the_policys_else_the_baselines(sandbox, shop):
    def judge(**options):
        return record_of(sandbox, opik_gate.run(app=scripted(), **options))["metadata"][
            "judge_model"
        ]

    shop.run(judge_model="openai/from-spans")
    assert judge() == "openai/from-spans"
    write_policy(judge_model="openai/from-policy")
    assert (judge(), judge(model="openai/given")) == ("openai/from-policy", "openai/given")


def test_the_judge_never_sees_the_expected_output(sandbox, shop):
    shop.dataset.versions[-1].items[shop.item_ids[0]]["data"]["expected_output"] = "the secret"
    run()
    assert "the secret" not in str(sandbox.model.prompts)


@cases(
    ("source", "name", "reason"),
    [
        (GOOD, "no_such_module:answer", "No module named 'no_such_module'"),
        (GOOD, "{app}:reply", "has no attribute 'reply'"),
        (GOOD, "{app}.py:answer", "not MODULE:FUNCTION"),
        (GOOD, "", "No application is named"),
        ("answer = 3", "{app}:answer", "neither a function"),
        ("raise SystemExit(0)", "{app}:answer", "cannot be imported. SystemExit"),
        ("def answer(text, user): ...", "{app}:answer", "keys question, which does not fit"),
        ("def answer(): ...", "{app}:answer", "does not fit answer()"),
    ],
)
def test_a_wrong_application_blocks_before_any_run(sandbox, shop, module, source, name, reason):
    assert_blocked(as_json("run", "--app", name.format(app=module(source))), reason)
    assert sandbox.writes == 0


@cases("key", ["", "sk-a-key-that-is-wrong"])
def test_a_missing_or_wrong_judge_key_blocks_before_any_run(sandbox, shop, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    result = run()
    assert (result.status, result.run, sandbox.writes) == ("blocked", None, 0)
    assert ("Incorrect API key provided: [hidden]" if key else "OPENAI_API_KEY") in result.reason


def test_other_bad_input_blocks_before_any_run(sandbox, shop):
    def reason(*args, **options):
        return opik_gate.run(*args, **{"app": scripted()} | options).reason

    assert "No item of the run" in reason(must_pass="nothing")
    assert "gate's own" in reason(config={"verdict": "ship"})
    assert "no entrypoint" in reason(app={"search": scripted()})
    sandbox.store.add_dataset("examples", "support-bot")
    assert "plain dataset" in reason("examples")
    SeededSuite(sandbox, "second", 0)
    assert "several test suites: second, suite" in reason()
    assert "no items" in reason("second")
    assert sandbox.writes == 0


def test_opik_takes_no_snapshot_of_a_run_that_is_being_made(sandbox, shop):
    sandbox.store.debounce_seconds = 0
    run()
    result = run(refund="FFFFF")
    assert (result.status, result.run.trials) == ("hold", 7)
    trials = sandbox.store.experiments[result.run.experiment_id].snapshot[shop.item_ids[0]]
    assert [trial["execution_policy"]["pass_threshold"] for trial in trials] == [2] * 5


def test_a_stale_snapshot_is_not_decided_on(sandbox, shop):
    run()

    def snapshot():
        take_snapshot(sandbox.store, list(sandbox.store.experiments.values())[-1])

    def fault(request, serve):
        if (
            request.path.endswith("/experiments/items") and request.method == "POST"
        ) or request.path.endswith("/traces"):
            snapshot()
        return serve()

    sandbox.fault = fault
    assert run(refund="FFFFF").status == "hold"


def test_results_that_opik_lost_block_and_name_the_run(sandbox, shop, monkeypatch):
    monkeypatch.setattr("opik_gate.running.steps.WAIT_SECONDS", 0)
    run()
    sandbox.fault = failing("/assertion-results", Reply(204))
    result = run()
    assert (result.status, result.run.trials) == ("blocked", 3)
    assert "lost the trace or the results of 3" in result.reason


def test_the_output_is_one_json_object_and_a_hung_application_does_not_keep_it_alive(shop, module):
    shop.run(judge_model="gpt-5-nano")
    write_policy(app_timeout_seconds=0.5)
    source = """
        import os, time
        from concurrent.futures import ThreadPoolExecutor
        print("importing")
        def answer(question):
            os.system("echo from a child")
            if question == "refund":
                ThreadPoolExecutor().submit(time.sleep, 600).result()
            return "right"
    """
    command = [BIN / "opik-gate", "run", "--app", f"{module(source)}:answer", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    result = json.loads(done.stdout)
    assert (done.returncode, row(result, "regressions")["observed"]) == (1, 1)
    assert "crashed: TimeoutError: No answer within app_timeout_seconds (0.5)" in done.stderr


def test_only_tries_a_few_items_and_enters_no_history(sandbox, shop, module):
    run()
    tried = opik_gate.run(app=scripted(card="F"), only="tag:Safety")
    assert (tried.status, [case.input for case in tried.new_items]) == (
        "hold",
        [{"question": "card"}],
    )
    shown = cli("run", "--app", f"{module(GOOD)}:answer", "--only", shop.item_ids[0])
    assert (shown.exit_code, "1 of 1 item passed" in shown.stdout) == (0, True)
    sandbox.model.garbles = "garbled"
    assert opik_gate.run(app=scripted(card="UUU"), only=shop.item_ids[:2]).status == "needs_review"
    assert opik_gate.run(app=scripted(refund="FF"), only=shop.item_ids[0]).status == "needs_review"
    assert "fewer than two runs" in opik_gate.verify("suite").reason
    assert opik_gate.accept(tried.run.experiment_id, "why", include_safety=True).status == "blocked"
    assert "safety" in opik_gate.run(app=scripted(), only="tag:safty").next_step


def test_must_pass_with_no_verdict_is_wrong_usage(sandbox, shop):
    assert cli("run", "--no-verify", "--must-pass", shop.item_ids[0]).exit_code == 2
    assert opik_gate.run(app=scripted(), verify=False, must_pass="x").status == "blocked"


@cases(
    ("evaluator", "reason"),
    [
        ({"type": "code_metric", "config": {"schema": {"a": 1}}}, "type code_metric"),
        ({"type": "llm_judge", "config": {}}, "cannot be read"),
        ({"type": "llm_judge", "config": {"schema": [{"name": 3}]}}, "cannot be read"),
        (evaluators('The response contains "a')[0], "not closed"),
    ],
)
def test_an_evaluator_that_cannot_be_honoured_blocks_before_any_run(sandbox, evaluator, reason):
    suite = SeededSuite(sandbox, items=[{"evaluators": [evaluator]}])
    result = run()
    assert (reason in result.reason, suite.item_ids[0] in result.reason) == (True, True)
    assert sandbox.writes == 0


def test_verify_says_that_a_code_metric_was_never_run(sandbox, suite):
    suite.run(), suite.run()
    item = suite.dataset.versions[-1].items[suite.item_ids[0]]
    item["evaluators"] = [*item["evaluators"], {"type": "code_metric", "config": {"schema": {}}}]
    assert "code_metric" in opik_gate.verify("suite").notes[0]


@cases("verify", [True, False])
def test_a_first_run_that_crashed_throughout_is_no_baseline(shop, verify):
    result = opik_gate.run(app=lambda question: {}["db"], verify=verify)
    assert (result.status, result.reason.endswith("KeyError: 'db'")) == ("blocked", True)


@pytest.fixture
def checkout():
    git("init", "-q", "-b", "main")
    Path("app.py").write_text("1")
    git("add", "."), git("commit", "-qm", "first")


@pytest.mark.usefixtures("checkout")
def test_uncommitted_changes_are_other_code_and_a_runs_own_litter_is_not():
    assert describe_checkout(["main"])["git_branch"] == "main"
    Path("app.log").write_text("a line")
    assert local_changes({"app.py"}, [], False) == {}
    seen = set()
    for name, text in (("app.py", "2"), ("app.py", "3"), ("new.py", "a"), ("new.py", "b")):
        Path(name).write_text(text)
        seen.add(local_changes({"app.py", "new.py"}, [], False)["git_changes"])
    assert len(seen) == 4


@pytest.mark.usefixtures("checkout")
@cases(("ci", "status"), [("", "hold"), ("false", "hold"), ("true", "ship")])
def test_only_cis_uncommitted_changes_speak_for_main(shop, monkeypatch, ci, status):
    monkeypatch.setenv("CI", ci)
    git("add", "."), git("commit", "-qm", "the policy")
    for answer in ("right", "wrong"):
        git("commit", "--allow-empty", "-qm", answer)
        opik_gate.run(app=lambda question, answer=answer: answer)
    Path("app.py").write_text("fixed")
    assert opik_gate.run(app=lambda question: "right").status == "ship"
    assert as_json("status")["status"] == status
    said = cli("status", COLUMNS="200").stdout
    assert ("1 newer run left out of main" in said) == (status == "hold")


@pytest.mark.usefixtures("checkout")
def test_a_detached_checkout_of_mains_tip_is_mains():
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    git("checkout", "-q", "--detach"), git("branch", "-qD", "main")
    assert describe_checkout(["main"])["git_branch"] == "main"


@cases("with_git", [True, False])
def test_a_rerun_does_not_undo_a_safety_failure(shop, module, monkeypatch, request, with_git):
    source = """
        import os
        def answer(question):
            print(question, file=open("app.log", "a"))
            return "no" if question == "card" and os.environ.get("LEAK") else "right"
    """
    app = f"{module(source)}:answer"
    monkeypatch.setenv("CI_COMMIT_SHA", "abc")
    if with_git:
        request.getfixturevalue("checkout")
    opik_gate.run(app=app, config={"git_sha": "released"})
    for leaks in ("1", ""):
        monkeypatch.setenv("LEAK", leaks)
        assert opik_gate.run(app=app).status == "hold"


@pytest.mark.usefixtures("checkout")
@cases(
    ("environment", "branch"),
    [
        ({"GITHUB_HEAD_REF": "fix", "GITHUB_REF_NAME": "12/merge"}, "fix"),
        ({"GITHUB_HEAD_REF": "main", "GITHUB_REF_NAME": "12/merge"}, "fork/main"),
        ({"GITHUB_HEAD_REF": "", "GITHUB_REF_NAME": "main", "GITHUB_SHA": "HEAD"}, "main"),
        ({"GITHUB_REF_NAME": "main", "GITHUB_SHA": "another"}, "detached"),
        ({"CI_COMMIT_REF_NAME": "fix", "CI_COMMIT_SHA": "HEAD"}, "fix"),
        ({"CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "fix", "CI_COMMIT_REF_NAME": "x"}, "fix"),
        ({}, "detached"),
    ],
)
def test_the_branch_of_a_detached_checkout(monkeypatch, environment, branch):
    git("checkout", "-q", "--detach"), git("commit", "--allow-empty", "-qm", "not main's")
    head = describe_checkout([])["git_sha"]
    for name, value in environment.items():
        monkeypatch.setenv(name, value.replace("HEAD", head))
    assert describe_checkout(["main"]).get("git_branch") == branch


def test_two_runs_of_one_commit_have_names_of_their_own(shop):
    options = {"app": lambda question: "right", "config": {"git_sha": "abc"}, "verify": False}
    assert [opik_gate.run("suite", **options).run.name for _ in range(2)] == ["abc", "abc-2"]
