"""A throwaway project whose runs and traces the unpatched Opik SDK makes."""

import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

SCORES = {"equals_metric": 1, "made_up": {"max": 0.2}}


class Team:
    """A throwaway project with a bot that answers `right` unless it is told otherwise."""

    def __init__(self):
        import litellm  # noqa: F401  importing it in the SDK's workers can crash healthy trials
        import opik

        self.opik, self.project = opik, f"opik-gate-test-{uuid.uuid4().hex[:12]}"
        self.client = opik.Opik(project_name=self.project)
        self.name = f"{self.project}-regressions"
        self.queues = []

    def add_items(self, count, **options):
        suite = self.client.get_or_create_test_suite(
            self.name, project_name=self.project, **options
        )
        items = [{"data": {"input": f"q{n}"}, "assertions": ["Says right"]} for n in range(count)]
        suite.insert(items)

    def suite(self):
        return self.client.get_test_suite(self.name, project_name=self.project)

    def run(self, answers=None, **options):
        def task(item):
            self.opik.update_current_span(total_cost=0.002)
            answer = (answers or {}).get(str(item["input"]), "right")
            if isinstance(answer, Exception):
                raise answer
            return {"input": item["input"], "output": answer}

        with suppress(ZeroDivisionError, KeyError):
            self.opik.run_tests(self.suite(), task, verbose=0, generate_report=False, **options)
        self.client.flush(), self.opik.flush_tracker()

    def add_dataset(self, count):
        self.dataset = self.client.create_dataset(self.name, project_name=self.project)
        rows = [{"input": f"q{n}", "reference": "right"} for n in range(count)]
        self.dataset.insert([row | {"tags": ["safety"] * (row["input"] == "q1")} for row in rows])

    def evaluate(self, answers=None, made_up=None, cost=0.002):
        """`made_up` is a score by question; with None, that metric raises."""
        from opik.evaluation.metrics import BaseMetric, Equals, score_result

        class MadeUp(BaseMetric):
            def score(self, input, **_):
                return score_result.ScoreResult("made_up", float((made_up or {}).get(input, 0)))

        def task(item):
            self.opik.update_current_span(total_cost=cost)
            return {"output": (answers or {}).get(item["input"], "right")}

        metrics = [Equals(), MadeUp("made_up")]
        return self.opik.evaluate(self.dataset, task, metrics, verbose=0).experiment_id

    def queue(self, scope, id_):
        api, queue_id = self.client.rest_client, self.opik.id_helpers.generate_id()
        project_id = api.projects.retrieve_project(name=self.project).id
        api.annotation_queues.create_annotation_queue(
            id=queue_id, project_id=project_id, name="Bad", scope=scope
        )
        self.queues.append(queue_id)
        api.annotation_queues.add_items_to_annotation_queue(queue_id, ids=[id_])

    def trace(self, given, output, **fields):
        given = given if isinstance(given, dict) else {"text": given}
        output = {"output": output} if isinstance(output, str) else output
        ended = datetime.now(UTC) + timedelta(milliseconds=1)
        trace = self.client.trace(name="chat", input=given, output=output, end_time=ended, **fields)
        self.client.span(trace_id=trace.id, name="answer")
        self.client.flush()
        return trace.id

    def remove(self):
        api = self.client.rest_client
        with suppress(Exception):
            suite = self.client.get_dataset(self.name, project_name=self.project)
            if runs := [
                run.id for run in api.experiments.find_experiments(dataset_id=suite.id).content
            ]:
                api.experiments.delete_experiments_by_id(ids=runs)
            api.datasets.delete_dataset(suite.id)
        with suppress(Exception):
            api.annotation_queues.delete_annotation_queue_batch(ids=self.queues)
        with suppress(Exception):
            api.projects.delete_project_by_id(api.projects.retrieve_project(name=self.project).id)
        self.client.end()
