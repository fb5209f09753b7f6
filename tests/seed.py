"""Fill the stand-in with records shaped like the Python SDK's, for tests and benchmarks."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from opik_gate.sandbox.experiments import add_experiment, add_trial
from opik_gate.sandbox.server import Sandbox
from opik_gate.sandbox.store import audit, iso, new_id
from opik_gate.sandbox.web import Json, present

ASSERTION = "The response is right"
# The SDK stores about this much of its judge's prompt with every item.
_MESSAGES = [
    {"role": "SYSTEM", "content": "Judge whether the output meets each assertion. " * 7},
    {"role": "USER", "content": "Here are the input, the output and the assertions. " * 16},
]


def evaluators(*assertions: str) -> list[Json]:
    schema = [{"name": text, "type": "BOOLEAN", "description": text} for text in assertions]
    config = {
        "version": "1",
        "name": "llm_judge",
        "model": {"name": None},
        "messages": _MESSAGES,
        "variables": {"input": "input", "output": "output"},
        "schema": schema,
    }
    return [{"name": "llm_judge", "type": "llm_judge", "config": config}] if assertions else []


class SeededSuite:
    """Items are known by their position. Runs are a day old unless told otherwise."""

    def __init__(
        self,
        sandbox: Sandbox,
        name: str = "suite",
        items: int | Sequence[Json] = 12,
        project: str = "support-bot",
        trials: int = 1,
        pass_threshold: int | None = None,
    ) -> None:
        self.sandbox, self.store, self.name, self.project = sandbox, sandbox.store, name, project
        self.dataset = self.store.add_dataset(name, project, type="evaluation_suite")
        self.id: str = self.dataset.record["id"]
        self.item_ids: list[str] = []
        self.clock = time.time() - 86_400
        self.grow(items)
        policy = {"runs_per_item": trials, "pass_threshold": pass_threshold or trials // 2 + 1}
        self.dataset.versions[-1].execution_policy = policy

    def grow(self, items: int | Sequence[Json]) -> None:
        """Add items in a new version. Each may set `data`, `tags` and `evaluators`."""
        version, shared = self.dataset.branch(), evaluators(ASSERTION)
        for fields in [{}] * items if isinstance(items, int) else items:
            id_, data = fields.get("id") or new_id(), {"input": f"question {len(self.item_ids)}"}
            item = {"id": id_, "source": "sdk", "tags": [], "evaluators": shared} | audit() | fields
            version.items[id_] = item | {"data": data | fields.get("data", {})}
            self.item_ids.append(id_)
        self.store.cache.clear()

    def reword(self, position: int) -> None:
        self._edit(position, evaluators=evaluators(f"{ASSERTION} ({len(self.dataset.versions)})"))

    def tag(self, position: int, tag: str) -> None:
        self._edit(position, tags=[tag])

    def delete(self, run_id: str) -> None:
        del self.store.experiments[run_id]
        self.store.cache.clear()

    def _edit(self, position: int, **fields: Any) -> None:
        self.grow(0)
        items, id_ = self.dataset.versions[-1].items, self.item_ids[position]
        items[id_] = items[id_] | fields

    def run(
        self,
        outcomes: Mapping[int, str] | None = None,
        *,
        default: str = "P",
        at: float | None = None,
        ms: float = 1000,
        cost: float = 0.002,
        judge_ms: float = 500,
        model: str = "gpt-4o-mini",
        judge_model: str | None = "gpt-5-nano",
        output: str | None = None,
        spans: bool = True,
        **experiment: Any,
    ) -> str:
        """An outcome has a letter per trial, and one letter stands for all of them: Passed,
        Failed, Crashed, Unjudged, Missing trace, or - for not run. Returns the run's id."""
        store, version = self.store, self.dataset.versions[-1]
        start = self.clock if at is None else at
        body = {"id": new_id(start), "dataset_name": self.name, "project_name": self.project}
        body |= {
            "name": f"run-{len(store.experiments) + 1}",
            "evaluation_method": "evaluation_suite",
        }
        with self.sandbox.lock:
            run = add_experiment(store, body | experiment, start)
            count, run_id = (version.execution_policy or {})["runs_per_item"], run.record["id"]
            for position, item_id in enumerate(self.item_ids):
                letters = (outcomes or {}).get(position, default)
                for letter in letters * count if len(letters) == 1 else letters:
                    if letter == "-" or item_id not in version.items:
                        continue
                    start += (ms + judge_ms) / 16_000  # sixteen workers
                    trace_id, item = new_id(start), version.items[item_id]
                    trial = {
                        "experiment_id": run_id,
                        "dataset_item_id": item_id,
                        "trace_id": trace_id,
                    }
                    add_trial(store, run, trial | {"id": new_id(start)})
                    if letter == "M":
                        continue
                    answer = output or f"answer {letter} of {run.record['name']}"
                    trace = _Trace(self, trace_id, run.record["project_id"], start)
                    trace.log(item, letter, answer, ms if letter == "C" else ms + judge_ms)
                    if spans:
                        trace.log_app(ms, model, cost)
                    if spans and letter != "C":
                        trace.log_judge(ms, judge_ms, judge_model, cost and 0.001)
            store.cache.clear()
        if at is None:
            self.clock = start + 30
        return str(run_id)

    def traces(self, run_id: str, position: int | None = None) -> list[str]:
        trials = self.store.experiments[run_id].trials.values()
        wanted = set(self.item_ids) if position is None else {self.item_ids[position]}
        return [trial["trace_id"] for trial in trials if trial["dataset_item_id"] in wanted]


class _Trace:
    def __init__(self, suite: SeededSuite, id_: str, project_id: str, start: float) -> None:
        self.suite, self.store, self.id, self.start = suite, suite.store, id_, start
        now = iso(start)
        times = {"start_time": now, "end_time": now, "last_updated_at": now}
        self.common = {"project_id": project_id, "source": "experiment"} | times

    def log(self, item: Json, letter: str, answer: str, ms: float) -> None:
        trace = {"id": self.id, "name": "evaluation_task", "duration": ms} | self.common
        trace["input"] = item["data"] | {"id": item["id"]}
        if letter != "C":
            trace["output"] = {"input": item["data"].get("input"), "output": answer}
        else:
            trace["error_info"] = {
                "exception_type": "KeyError",
                "message": "'input'",
                "traceback": "…",
            }
        self.store.traces[self.id] = trace
        if letter in "PF":
            asked = item["evaluators"] + (self.suite.dataset.versions[-1].evaluators or [])
            reason = f"The output {'meets' if letter == 'P' else 'contradicts'} the assertion."
            self.store.results[self.id] = {
                one["name"]: {"value": one["name"], "passed": letter == "P", "reason": reason}
                for evaluator in asked
                for one in evaluator["config"]["schema"]
            }

    def log_app(self, ms: float, model: str, cost: float) -> None:
        task = self._span("task", None, 0, ms)
        self._span("completion", task, 0, ms * 0.9, model, cost)

    def log_judge(self, after: float, ms: float, model: str | None, cost: float) -> None:
        root = self._span("metrics_calculation", None, after, ms)
        self._span("llm_judge_arg_validation", root, after, 0.1)
        judge = self._span("llm_judge", root, after, ms)
        if model:
            self._span("completion", judge, after, ms, model, cost)

    def _span(
        self,
        name: str,
        parent: str | None,
        after_ms: float,
        ms: float,
        model: str | None = None,
        cost: float = 0,
    ) -> str:
        id_ = new_id(self.start + after_ms / 1000)
        span = {"id": id_, "trace_id": self.id, "parent_span_id": parent, "name": name}
        figures = {"duration": ms or None, "model": model, "total_estimated_cost": cost or None}
        kind = {"type": "llm" if model else "general"}
        self.store.spans[self.id][id_] = present(span | figures | kind | self.common)
        return id_


def production_trace(
    sandbox: Sandbox, input: Any, output: Any, project: str = "support-bot", **fields: Any
) -> str:
    store, id_ = sandbox.store, fields.get("id") or new_id()
    common = {"project_id": store.project_id(project), "start_time": iso(), "source": "sdk"}
    trace = {"id": id_, "name": "request", "input": input, "output": output} | common | fields
    store.traces[id_] = present(trace)
    span_id = new_id()
    store.spans[id_][span_id] = {"id": span_id, "trace_id": id_, "name": "answer"} | common
    store.cache.clear()
    return id_
