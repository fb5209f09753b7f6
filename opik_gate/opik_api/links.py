"""Direct, project-scoped links into Opik's UI."""

import json
from urllib.parse import quote

from msgspec import Struct

from opik_gate.decision.runs import Run, Suite


class Links(Struct, frozen=True):
    workspace_url: str

    def _project(self, project_id: str | None) -> str:
        # With no project, the UI redirects the shorter form into the viewer's last-used one.
        return self.workspace_url + (f"/projects/{quote(project_id)}" if project_id else "")

    def runs(self, *runs: Run) -> str:
        ids = quote(json.dumps([run.id for run in runs], separators=(",", ":")), safe="")
        project = self._project(runs[-1].project_id)
        return f"{project}/experiments/{quote(runs[-1].suite_id)}/compare?experiments={ids}"

    def trace(self, project_id: str | None, trace_id: str) -> str:
        return f"{self._project(project_id)}/logs?logsType=traces&trace={quote(trace_id)}"

    def item(self, suite: Suite, item_id: str) -> str:
        project = self._project(suite.project_id)
        return f"{project}/test-suites/{quote(suite.id)}/items?row={quote(item_id)}"
