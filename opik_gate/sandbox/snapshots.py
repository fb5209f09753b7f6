"""What Opik shows of a run: live at first, then from a snapshot that trails the writes."""

import time
from collections import defaultdict
from statistics import fmean, quantiles
from typing import cast

from opik_gate.sandbox.store import Experiment, Store
from opik_gate.sandbox.web import Json, present

Trials = dict[str, list[Json]]  # by item id


def rebuild_due(store: Store) -> None:
    now = time.time()
    for experiment in store.experiments.values():
        if experiment.rebuild_at is not None and experiment.rebuild_at <= now:
            take_snapshot(store, experiment)


def take_snapshot(store: Store, experiment: Experiment) -> None:
    live = _live(store, experiment)
    any_trace = any(trial["trace_id"] in store.traces for trial in experiment.trials.values())
    experiment.snapshot = {
        item: [{"duration": 0.0} | trial for trial in trials]
        for item, trials in (live.items() if any_trace else ())
    }
    experiment.rebuild_at = None
    store.cache.clear()


def shown(store: Store, experiment: Experiment) -> Trials:
    if experiment.snapshot is not None:
        return experiment.snapshot
    key = ("live", experiment.record["id"])
    if key not in store.cache:
        store.cache[key] = _live(store, experiment)
    return cast(Trials, store.cache[key])


def trace_cost(store: Store, trace_id: str) -> float | None:
    spans = store.spans.get(trace_id, {}).values()
    return sum(span.get("total_estimated_cost", 0) for span in spans) or None


def _live(store: Store, experiment: Experiment) -> Trials:
    by_item: Trials = defaultdict(list)
    for trial in experiment.trials.values():
        trace = store.traces.get(trial["trace_id"], {})
        results = list(store.results.get(trial["trace_id"], {}).values())
        passed = all(result["passed"] for result in results)
        fields = {key: trace.get(key) for key in ("input", "output", "duration")}
        fields |= {
            "feedback_scores": store.scores_of(trial["trace_id"]),
            "trace_metadata": trace.get("metadata"),
            "total_estimated_cost": trace_cost(store, trial["trace_id"]),
            "assertion_results": results or None,
            "status": ("passed" if passed else "failed") if results else None,
        }
        by_item[trial["dataset_item_id"]].append(present(trial | fields))
    return dict(by_item)


def item_summary(trials: list[Json]) -> Json | None:
    """An item with no judged trial has none, which is how crashes drop out of the pass rate."""
    if not any("status" in trial for trial in trials):
        return None
    passed = sum(trial.get("status") == "passed" for trial in trials)
    status = "passed" if passed >= trials[0]["execution_policy"]["pass_threshold"] else "failed"
    return {"passed_runs": passed, "total_runs": len(trials), "status": status}


def totals(by_item: Trials, of_a_suite: bool) -> Json:
    trials = [trial for trials in by_item.values() for trial in trials]
    judged = [summary["status"] for some in by_item.values() if (summary := item_summary(some))]
    durations = [trial["duration"] for trial in trials if trial.get("duration")] or [0.0]
    cuts = quantiles(durations * (2 if len(durations) == 1 else 1), n=100, method="inclusive")
    cost = sum(trial.get("total_estimated_cost", 0) for trial in trials) or None
    scores = defaultdict(list)
    for score in (score for trial in trials for score in trial.get("feedback_scores", ())):
        scores[score["name"]].append(score["value"])
    passes = {
        "total_count": len(judged),
        "passed_count": judged.count("passed"),
        "pass_rate": round(judged.count("passed") / len(judged), 9) if judged else None,
    }
    return (passes if of_a_suite else {}) | {
        "trace_count": len({trial["trace_id"] for trial in trials}),
        "feedback_scores": [{"name": n, "value": fmean(v)} for n, v in scores.items()] or None,
        "duration": {"p50": cuts[49], "p90": cuts[89], "p99": cuts[98]},
        "total_estimated_cost": cost,
        "total_estimated_cost_avg": cost and cost / len(trials),
    }
