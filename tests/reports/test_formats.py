"""The same five outcomes, and the same awkward text, through every format."""

import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from opik_gate.reports.markdown import escape, markdown
from opik_gate.reports.outline import Entry, Line, Outline, Section
from tests.helpers import EXIT_CODES, cli, write_policy
from tests.seed import SeededSuite, evaluators

AWKWARD = "<b>x</b> ![i](http://a.example/i) `c` | *e* @team ]]> \x1b[2J\x9b\x00\u202e\n# [red]h"
OUTCOMES = {
    "ship": ({}, {}),
    "hold": ({0: "F"}, {}),
    "needs_review": ({0: "U"}, {}),
    "insufficient_evidence": ({}, {"min_items": 99}),
    "blocked": ({0: "-"}, {}),
}
COMMONMARK = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(params=OUTCOMES)
def report(request, sandbox):
    outcomes, policy = OUTCOMES[request.param]
    item = {"data": {"input": AWKWARD, "kind": AWKWARD}, "evaluators": evaluators(AWKWARD)}
    suite = SeededSuite(sandbox, AWKWARD, [item] * 12)
    runs = suite.run(name=AWKWARD), suite.run(outcomes, name=AWKWARD + "2")
    for result in sandbox.store.results[suite.traces(runs[1])[0]].values():
        result["reason"] = AWKWARD
    write_policy(subgroup_key="kind", **policy)

    def render(format, **env):
        run = cli("verify", *runs, "--format", format, **env)
        assert run.exit_code == EXIT_CODES.get(request.param, 0)
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", run.stdout)
        return run.stdout

    return request.param, render


@pytest.mark.parametrize("columns", [80, 140])
def test_text(report, columns):
    status, render = report
    text = render("text", COLUMNS=str(columns))
    assert text.startswith(f" {status.replace('_', ' ').upper()} ")
    assert text.count("Next: ") == 1
    assert "[red]h" in text
    whole_lines = ("http", "Next:", "Policy:", "`opik-gate ")
    assert all(
        len(line) <= columns
        for line in text.splitlines()
        if not any(w in line for w in whole_lines)
    )


def test_json(report):
    status, render = report
    result = json.loads(render("json"))
    assert (result["status"], result["suite"]["name"]) == (status, AWKWARD)


def test_markdown(report):
    status, render = report
    html = COMMONMARK.render(render("markdown"))
    assert not re.search(
        r"<(b|img|em|h1)\b|@team|//a\.example|\u200b", re.sub("<code>.*?</code>", "", html)
    )
    assert "&lt;b&gt;x&lt;/b&gt;" in html
    assert html.count("<td>") == (0 if status == "blocked" else 50)


def test_junit_is_green_only_for_ship(report):
    status, render = report
    root = ElementTree.fromstring(render("junit").encode())
    problems = int(root.get("failures")) + int(root.get("errors"))
    assert (problems == 0) == (status == "ship")
    assert problems == len(root.findall(".//failure") + root.findall(".//error"))
    assert (root.find(".//b"), root.get("skipped")) == (None, None)
    assert all(one.text for one in root.iter("failure"))  # GitLab shows only the body


@given(st.text("a1 .-+=_*`~[]()<>!#&|\\:/\n\t$@", min_size=1))
def test_any_text_stays_text_in_markdown(text):
    def tags(words):
        section = Section("Cases", [Entry(words, [words])], 1)
        outline = Outline(
            status="hold",
            title=words,
            facts=[words],
            columns=["a"],
            lines=[Line([words], words)],
            sections=[section],
        )
        return set(re.findall(r"<(\w+)", COMMONMARK.render(markdown(outline))))

    assert tags(text) <= tags("plain") | {"code"}
    outside_code = re.sub("<code>.*?</code>", " ", COMMONMARK.render(escape(text)))
    assert not re.search(r"@\w|#\d|://", outside_code)


def test_long_lists_are_cut_for_people_and_whole_in_json(sandbox):
    suite = SeededSuite(sandbox, items=25)
    suite.run(), suite.run(default="F")
    assert "and 15 more" in cli("verify", "suite").stdout
    assert "and 15 more" in cli("verify", "suite", "--format", "markdown").stdout
    assert len(json.loads(cli("verify", "suite", "--format", "json").stdout)["regressions"]) == 25


def test_markdown_fits_a_github_comment(sandbox):
    text = "<*" * 500
    items = [
        {"data": {"input": text}, "evaluators": evaluators(f"{n % 5}{text}")} for n in range(90)
    ]
    suite = SeededSuite(sandbox, items=items)
    suite.run(dict.fromkeys(range(25), "F"), output=text)
    suite.run(dict.fromkeys(range(12, 90), "F"), output=f"{text}!"[1:])
    report = cli("verify", "suite", "--format", "markdown").stdout
    assert 30_000 < len(report) < 65_536
    assert "**Next:**" in report
