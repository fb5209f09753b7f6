"""A large suite is measured on a sample of its spans, unless something has moved."""

import pytest

from opik_gate.loading import figures
from tests.helpers import failed, row, verify
from tests.seed import SeededSuite


@pytest.fixture
def suite(sandbox, monkeypatch):
    monkeypatch.setattr(figures, "SAMPLE_ITEMS", 20)
    return SeededSuite(sandbox, items=200)


def spans_read(sandbox):
    return [request.query for request in sandbox.requests if request.path.endswith("/spans")]


def test_a_steady_suite_is_sampled_and_the_report_says_so(sandbox, suite):
    suite.run(), suite.run(ms=1050)
    result = verify()
    assert (result["status"], len(spans_read(sandbox))) == ("ship", 2)
    assert row(result, "latency")["observed"]["increase"] == pytest.approx(0.05)
    assert "20 of 200 items" in row(result, "cost")["note"]


@pytest.mark.parametrize(("figure", "criterion"), [("duration", "latency"), ("cost", "cost")])
def test_a_rise_outside_the_sample_is_caught_though_a_slow_judge_waters_it_down(
    suite, figure, criterion
):
    suite.run(judge_ms=20_000)
    candidate = suite.run(judge_ms=20_000)
    for trace in suite.traces(candidate)[:40]:
        task, call, *_ = suite.store.spans[trace].values()
        if figure == "duration":
            task["duration"] += 400
            suite.store.traces[trace]["duration"] += 400
        else:
            call["total_estimated_cost"] *= 2.5
    suite.store.cache.clear()
    result = verify()
    assert (failed(result), "of 200" in row(result, criterion)["note"]) == ([criterion], False)


def test_creep_is_measured_though_the_suite_has_outgrown_its_oldest_run(sandbox, suite):
    oldest = suite.run()
    suite.grow(200)
    suite.run(ms=1240), suite.run(ms=1300)
    assert oldest in verify(suite_growth="compare")["review_items"][0]["why"]
