import resource
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opik_gate.errors import Blocked
from opik_gate.policy.load import load_policy, parse_policy
from opik_gate.policy.model import PolicyDocument
from tests.helpers import BIN, as_json, assert_blocked

cases = pytest.mark.parametrize
CLEAN = "min_items: 20\nlatency_p90_max_increase: 0.1\nflaky_policy: count\nsafety_tags: [pii]\n"


def parse(text):
    return parse_policy(text if isinstance(text, bytes) else text.encode(), "policy.yaml")


@cases(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        f"```yaml\n{CLEAN}```\n",
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(": ", ":\t").replace("\n", " \t\n"),
        CLEAN.replace("0.1", "10%"),
        CLEAN.replace("0.1", "10 %"),
        CLEAN.replace("0.1", '"0.1"').replace("20", "'20'"),
        CLEAN.replace("0.1", ".10").replace("20", "020"),
        CLEAN.replace("count", "Count").replace("[pii]", "PII"),
        CLEAN.replace("[pii]", "\n  - pii\n  -"),
        f"# résumé\n---\n{CLEAN}judge_validated: 'false'  # not yet\n...\n---\n",
        f"{CLEAN}pass_rate:\nmax_regressions: ~\nsubgroup_key: ''\nwaivers:\nsuites:",
        f"{CLEAN}test_suite: if_configured",
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(text):
    assert parse(text).model_dump() == parse(CLEAN).model_dump()
    assert parse(text).min_items == 20


@cases("day", ["2027-03-31", "2027/03/31", "2027.3.31", "31 Mar 2027", "March 31st, 2027"])
def test_a_date_as_people_write_it(day):
    [waiver] = parse(f"waivers:\n- item: a\n  reason: b\n  owner: c\n  expires: {day}").waivers
    assert str(waiver.expires) == "2027-03-31"


@cases("text", ["", "\n# nothing yet\n", "---\n"])
def test_an_empty_file_means_the_defaults(text):
    assert parse(text) == PolicyDocument()


@cases(
    ("typed", "read"), [("off", False), ("OFF", False), ("false", False), ("0", 0.0), ("900%", 9.0)]
)
def test_off_is_never_zero(typed, read):
    value = parse(f"cost_per_item_max_increase: {typed}").cost_per_item_max_increase
    assert (value, type(value)) == (read, type(read))


@cases(
    ("text", "cause"),
    [
        ("\nmin_itmes: 3", "line 2, min_itmes is not a policy key; the nearest is min_items"),
        ("min_itmes:", "min_itmes is not a policy key"),
        ("Min_Items: 3", "the nearest is min_items"),
        ("min_items: 3\nmin_items: 4", "line 2, the key min_items is repeated from line 1"),
        ("min_items: many", "line 1, min_items cannot be 'many'"),
        ("min_items: true", "min_items cannot be 'true'"),
        ("min_items: -1", "greater than or equal to 0"),
        ("min_items: 2.5", "min_items cannot be '2.5'"),
        ("pass_rate: 90", "write 0.9 or 90%"),
        ("pass_rate: 0,25", "a comma is not a decimal point; write 0.25"),
        ("pass_rate: .nan", "expected a fraction"),
        ("pass_rate_tolerance: 1", "for one point write 0.01"),
        ("latency_p90_max_increase: 25", "ambiguous; write 25% or 2500%"),
        ("latency_p90_max_increase: on", "or off"),
        ("latency_noise_ms: inf", "finite"),
        ("flaky_policy: ignore", "'exclude' or 'count'"),
        ("judge_validated: maybe", "boolean"),
        ("safety_tags: [“safety”]", "curly quotes"),
        ("safety_tags: safety; pii", "commas"),
        ("safety_tags: safety pii", "commas"),
        ("safety_tags:\n  - risk: high", "quote a tag"),
        ("slack_mention: '@here'", "Slack ids"),
        ("scores:\n  a:", "expected the least value that passes"),
        ("scores: {a: high}", "scores.a.min cannot be 'high'"),
        ("scores: {a: {maximum: 1}}", "the nearest is max"),
        ("scores: {a: {min: 2, max: 1}}", "min is above max"),
        ("latency_confidence: 95", "write 0.95 or 95%"),
        ("latency_confidence: 5%", "from 50% to under 100%"),
        ("waivers:\n- {item: a, reason: b, owner: c}", "line 2, waivers.0.expires is missing"),
        ("waivers:\n- {item: a, reason: b, ownr: c, expires: 2030-01-01}", "the nearest is owner"),
        (
            "waivers:\n- {item: a, reason: b, owner: c, expires: 01/02/2030}",
            "written as 2030-12-31",
        ),
        ("suites:\n  a:\n    min_item: 3", "line 3, suites.a.min_item is not a policy key"),
        ("suites:\n  a:\n    suites: {}", "suites.a.suites is not a policy key"),
        ("suites:\n  *-prod:\n    min_items: 3", "starts with *"),
        ("suites:\n\ta: {}", "indent with spaces"),
        ("```yaml min_items: 3```", "code fence"),
        ("min_items:3", "`key: value`"),
        ("min_items: 3\n---\nmin_items: 4", "a second YAML document"),
        ("min_items: [3", "not valid YAML"),
        ("# r\xe9sum\xe9\nmin_items: 3".encode("cp1252"), "save it as UTF-8"),
        ("# é".encode("cp1252"), "save it as UTF-8"),
        ("safety_tags: &a [*a]", "no anchor"),
        ("safety_tags: !x y", "YAML tag"),
    ],
)
def test_a_doubtful_file_blocks_with_the_cause(text, cause):
    with pytest.raises(Blocked) as error:
        parse(text)
    assert cause in error.value.reason


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@cases(
    ("text", "limit"),
    [
        ("#" * 1_000_001, "1 MB"),
        ("a: " + "[" * 900_000, "nest"),
        ("- " * 400_000, "16 levels"),
        (BOMB, "50,000 values"),
    ],
    ids=["size", "flow nesting", "block nesting", "aliases"],
)
def test_limits_hold_under_a_memory_cap(text, limit):
    Path("big.yaml").write_text(text)
    run = subprocess.run(
        [BIN / "opik-gate", "verify", "suite", "--policy", "big.yaml", "--format", "json"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
    )
    assert run.returncode == 5
    assert limit in run.stdout


@given(
    st.sampled_from(list(PolicyDocument.model_fields)), st.text() | st.text("0159.,%e-[]{}:&*<? \n")
)
def test_any_value_is_read_or_blocks(key, value):
    with suppress(Blocked):
        assert parse(f"{key}: {value}").model_dump_json()


@given(st.integers(0, 1000))
def test_a_percentage_equals_its_fraction(tenths):
    assert parse(f"pass_rate: {tenths / 10}%").pass_rate == tenths / 1000


def test_overrides_apply_key_by_key():
    policy = parse(
        "min_items: 1\nmax_regressions: 1\nsuites:\n"
        "  'pay*': &strict {min_items: 2, measure: trace}\n"
        "  '*': {min_items: 3, max_regressions: 3}\n"
        "  Payments: {<<: *strict, min_items: 4}\n"
    )
    read = [policy.for_suite(name) for name in ("payments", "payroll", "search")]
    assert [(p.min_items, p.max_regressions, p.measure) for p in read] == [
        (4, 3, "trace"),
        (2, 3, "trace"),
        (3, 3, "app"),
    ]


def test_where_the_policy_is_looked_for(tmp_path, monkeypatch):
    for folder in (".git", ".opik", "src"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "src")
    assert load_policy().path is None
    for name in (
        ".opik/opik-release-policy.yml",
        "opik-release-policy.yml",
        "opik-release-policy.yaml",
    ):
        (tmp_path / name).touch()
        assert load_policy().path == tmp_path / name
    Path("a.yaml").touch(), Path("b.yaml").touch()
    monkeypatch.setenv("OPIK_GATE_POLICY", "a.yaml")
    assert (load_policy().path.name, load_policy("b.yaml").path.name) == ("a.yaml", "b.yaml")


def test_a_missing_file_is_never_the_defaults(sandbox, monkeypatch):
    assert_blocked(as_json("verify", "suite", "--policy", "gone.yaml"), "gone.yaml")
    Path("opik-release-policy.yaml").symlink_to("gone.yaml")
    assert_blocked(as_json("verify", "suite"), "No such file")
    monkeypatch.setenv("OPIK_GATE_POLICY", ".")
    assert_blocked(as_json("verify", "suite"), "Is a directory")
    assert sandbox.requests == []


def test_the_nearest_policy_counts_and_none_above_the_repository(tmp_path, monkeypatch):
    (tmp_path / "repo/.git").mkdir(parents=True), (tmp_path / "repo/shop/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repo/shop/src")
    found = []
    for number, folder in enumerate(["", "repo", "repo/shop"]):
        (tmp_path / folder / "opik-release-policy.yaml").write_text(f"min_items: {number}")
        found.append(load_policy().rules.min_items)
    assert found == [10, 1, 2]
