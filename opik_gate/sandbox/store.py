"""What the stand-in Opik holds."""

import random
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from opik_gate.sandbox.web import Json, invalid, refuse


def new_id(at: float | None = None) -> str:
    """A UUIDv7. The digits after the millisecond keep ids in the order they were made."""
    ms, fraction = divmod((time.time() if at is None else at) * 1000, 1)
    text = f"{int(ms):012x}7{int(fraction * 4096):03x}8{random.getrandbits(60):015x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def checked_id(id_: str | None) -> str:
    if id_ and (len(id_) != 36 or id_[14] != "7"):
        raise refuse(400, "id must be a version 7 UUID")
    return id_ or new_id()


def iso(at: float | None = None) -> str:
    moment = datetime.fromtimestamp(time.time() if at is None else at, UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def audit(at: float | None = None) -> Json:
    now = iso(at)
    return {
        "created_at": now,
        "last_updated_at": now,
        "created_by": "admin",
        "last_updated_by": "admin",
    }


@dataclass
class Version:
    name: str
    id: str = field(default_factory=new_id)
    items: dict[str, Json] = field(default_factory=dict)
    evaluators: list[Json] | None = None
    execution_policy: Json | None = None
    batch_group_id: str | None = None
    counter_drift: int = 0  # `items_total` is a counter, and can fall behind the items

    @property
    def summary(self) -> Json:
        return {"id": self.id, "version_hash": self.id[-8:], "version_name": self.name}


@dataclass
class Dataset:
    record: Json
    versions: list[Version] = field(default_factory=list)

    def branch(self, batch_group_id: str | None = None) -> Version:
        last = self.versions[-1] if self.versions else Version("")
        name, items = f"v{len(self.versions) + 1}", dict(last.items)
        self.versions.append(
            Version(name, new_id(), items, last.evaluators, last.execution_policy, batch_group_id)
        )
        return self.versions[-1]


@dataclass
class Experiment:
    record: Json
    version: Version | None
    trials: dict[str, Json] = field(default_factory=dict)
    snapshot: dict[str, list[Json]] | None = None  # once there is one, every read is from it
    rebuild_at: float | None = None


@dataclass
class Store:
    server_version: str = "2.2.122"
    api_key: str | None = None  # None is a self-hosted Opik with no authentication
    workspace: str = "default"
    debounce_seconds: float = 65
    requests_a_minute: int | None = None  # for each of the trace and span lists; Cloud has 30
    projects: dict[str, Json] = field(default_factory=dict)
    datasets: dict[str, Dataset] = field(default_factory=dict)
    experiments: dict[str, Experiment] = field(default_factory=dict)
    traces: dict[str, Json] = field(default_factory=dict)
    spans: dict[str, dict[str, Json]] = field(default_factory=lambda: defaultdict(dict))
    results: dict[str, dict[str, Json]] = field(default_factory=lambda: defaultdict(dict))
    scores: dict[str, dict[str, Json]] = field(default_factory=lambda: defaultdict(dict))
    comments: dict[str, list[Json]] = field(default_factory=lambda: defaultdict(list))
    queues: dict[str, Json] = field(default_factory=dict)
    queued: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by queue
    definitions: dict[str, Json] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)  # by file name
    experiment_of_trace: dict[str, Experiment] = field(default_factory=dict)
    # Derived from the above, and dropped on every write.
    cache: dict[object, object] = field(default_factory=dict)

    def scores_of(self, trace_id: str) -> list[Json] | None:
        """Scores are a table of their own: they can arrive before their trace."""
        own = self.traces.get(trace_id, {}).get("feedback_scores", [])
        return [*own, *self.scores.get(trace_id, {}).values()] or None

    def find_project(self, name: str) -> Json | None:
        return next((p for p in self.projects.values() if p["name"].lower() == name.lower()), None)

    def project_id(self, name: str | None) -> str:
        """Naming an unknown project in a write creates it."""
        name = name or "Default Project"
        if not (project := self.find_project(name)):
            project = {"id": new_id(), "name": name, "visibility": "private"} | audit()
            self.projects[project["id"]] = project
        return str(project["id"])

    def find_dataset(self, name: str) -> Dataset | None:
        named = (d for d in self.datasets.values() if d.record["name"].lower() == name.lower())
        return next(named, None)

    def dataset(self, id_: str) -> Dataset:
        if id_ not in self.datasets:
            raise invalid(404, "Dataset not found")
        return self.datasets[id_]

    def add_dataset(self, name: str, project_name: str | None, **fields: object) -> Dataset:
        if self.find_dataset(name):
            raise invalid(409, "Dataset already exists")
        record: Json = {"id": new_id(), "name": name, "type": "dataset", "visibility": "private"}
        record |= {"project_id": project_name and self.project_id(project_name)} | audit()
        record |= {key: value for key, value in fields.items() if value is not None}
        self.datasets[record["id"]] = Dataset(record)
        return self.datasets[record["id"]]

    def experiment(self, id_: str) -> Experiment:
        if id_ not in self.experiments:
            raise refuse(404, f"Not found experiment with id '{id_}'")
        return self.experiments[id_]

    def queue_rebuild(self, experiment: Experiment | None) -> None:
        """Every trigger restarts the debounce."""
        if experiment and experiment.record["status"] != "running":
            experiment.rebuild_at = time.time() + self.debounce_seconds
