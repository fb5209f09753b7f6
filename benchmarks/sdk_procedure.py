"""The yardstick: the verdict as a careful user would script it with Opik's SDK alone."""

import json
import sys
from collections import Counter

import opik
from opik.api_objects.experiment import Experiment
from scipy.stats import binomtest


def passing(run: Experiment, thresholds: dict[str, int]) -> set[str]:
    passes = Counter(
        trial.dataset_item_id
        for trial in run.get_items(max_results=10**9)
        if trial.assertion_results and all(result["passed"] for result in trial.assertion_results)
    )
    return {item for item, threshold in thresholds.items() if passes[item] >= threshold}


def main(name: str, project: str) -> None:
    client = opik.Opik(project_name=project)
    suite = client.get_test_suite(name, project_name=project)
    runs = client.get_test_suite_experiments(name, max_results=10**9, project_name=project)
    records = [(run.get_experiment_data(), run) for run in runs]
    (old, baseline), (new, candidate) = sorted(records, key=lambda pair: pair[0].created_at)[-2:]

    usual = suite.get_global_execution_policy()
    thresholds = {
        item["id"]: item.get("execution_policy", usual)["pass_threshold"]
        for item in suite.get_items()
    }
    before, after = passing(baseline, thresholds), passing(candidate, thresholds)
    fixes, regressions = len(after - before), len(before - after)
    slower = new.duration.p90 > old.duration.p90 * 1.25
    dearer = new.total_estimated_cost_avg > old.total_estimated_cost_avg * 1.25
    p = binomtest(fixes, fixes + regressions).pvalue if fixes + regressions else 1.0
    evidence = {"fixes": fixes, "regressions": regressions, "sign_test_p": p}
    status = "hold" if regressions or slower or dearer else "ship"
    print(json.dumps({"status": status, "evidence": evidence}))


if __name__ == "__main__":
    main(*sys.argv[1:])
