"""Direct, project-scoped links into Opik's UI."""

import json
from urllib.parse import quote

from msgspec import Struct

from opik_gate.decision.runs import Run, Suite


class Links(Struct, frozen=True):
    workspace_url: str

    def runs(self, *runs: Run) -> str:
        ids = _in_a_query(list(dict.fromkeys(run.id for run in runs)))
        project = self._project(runs[-1].project_id)
        return f"{project}/experiments/{quote(runs[-1].suite_id)}/compare?experiments={ids}"

    def row(self, item_id: str, *runs: Run) -> str:
        """The item in these runs, with their outputs and the judge's reasons side by side."""
        return f"{self.runs(*runs)}&row={quote(item_id)}"

    def trace(self, project_id: str | None, trace_id: str) -> str:
        return f"{self._project(project_id)}/logs?logsType=traces&trace={quote(trace_id)}"

    def suite(self, suite: Suite) -> str:
        return f"{self._project(suite.project_id)}/test-suites/{quote(suite.id)}/items"

    def item(self, suite: Suite, item_id: str) -> str:
        # Unfiltered, an item beyond the first page opens with no assertions, and saving it there
        # erases the real ones.
        only = {"id": "1", "field": "id", "type": "string", "operator": "=", "key": ""}
        filters = _in_a_query([only | {"value": item_id}])
        return f"{self.suite(suite)}?row={quote(item_id)}&filters={filters}"

    def _project(self, project_id: str | None) -> str:
        # With no project, the UI redirects the shorter form into the viewer's last-used one.
        return self.workspace_url + (f"/projects/{quote(project_id)}" if project_id else "")


def _in_a_query(value: object) -> str:
    return quote(json.dumps(value, separators=(",", ":")), safe="")
