"""A verdict as JUnit XML: a test case per criterion and per regression, and one for the verdict."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from opik_gate.reports.outline import one_line, printable
from opik_gate.verifying import report as verdict
from opik_gate.verifying.result import Result
from opik_gate.verifying.summary import headline, suite_name

_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}


def junit(*results: Result) -> str:
    root = Element("testsuites", name="opik-gate")
    root.extend(map(_suite, results))
    for attribute, path in _COUNTS.items():
        root.set(attribute, str(len(root.findall(f"testsuite/{path}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(result: Result) -> Element:
    name = suite_name(result) or "verify"
    suite = Element("testsuite", name=name)

    def case(title: str, problem: str | None, message: str, *details: str) -> None:
        element = SubElement(suite, "testcase", classname=f"opik-gate.{name}", name=title)
        if problem:
            # GitLab shows the element's body, and not its message.
            lines = "\n".join(
                printable(line) for line in dict.fromkeys([message, *details]) if line
            )
            SubElement(element, problem, message=one_line(message, 1000)).text = lines

    # Every row can pass while the verdict is needs_review, so the verdict is a case of its own.
    problem = {"ship": None, "done": "skipped", "blocked": "error"}.get(result.status, "failure")
    reviews = (f"{item.dataset_item_id or 'run'}: {item.why}" for item in result.review_items)
    summary = f"{result.status}: {result.reason or headline(result)}"
    case(
        "verdict",
        problem,
        summary,
        result.next_step,
        result.compare_url or "",
        *reviews,
        *result.ways_out,
    )
    for row in result.criteria:
        problem = {"skip": "skipped", "FAIL": "failure"}.get(verdict.mark(row))
        message = f"{row.found}; required {row.required}" if row.evaluated else row.note
        case(row.name, problem, message, row.note)
    if result.status == "hold":
        for one in result.regressions + result.must_pass_failures:
            title = f"item {one.dataset_item_id}: {one_line(one.input, 80)}"
            outputs = {"Before": one.baseline_output, "Now": one.candidate_output}
            shown = (f"{when}: {text}" for when, text in outputs.items() if text is not None)
            case(title, "failure", one.assertion, *shown, one.reason, one.url)

    # The JUnit schema allows `skipped` only here, and not on the root.
    for attribute, path in (_COUNTS | {"skipped": "*/skipped"}).items():
        suite.set(attribute, str(len(suite.findall(path))))
    return suite
