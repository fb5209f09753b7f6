"""Experiments, their trials and the compare rows."""

from opik_gate.sandbox.datasets import truncated
from opik_gate.sandbox.filters import cut_strings, matching
from opik_gate.sandbox.snapshots import item_summary, shown, totals
from opik_gate.sandbox.store import Experiment, Store, audit, checked_id
from opik_gate.sandbox.web import Json, Reply, Request, Routes, invalid, page, present

route = Routes()
_ONE_OF_ONE = {"runs_per_item": 1, "pass_threshold": 1}


def _experiment(store: Store, experiment: Experiment) -> Json:
    version = experiment.version
    label = (
        {"dataset_version_id": version.id, "dataset_version_summary": version.summary}
        if version
        else {}
    )
    of_a_suite = experiment.record["evaluation_method"] == "evaluation_suite"
    return present(experiment.record | label | totals(shown(store, experiment), of_a_suite))


def add_experiment(store: Store, body: Json, at: float | None = None) -> Experiment:
    name, project = body["dataset_name"], body.get("project_name")
    dataset = store.find_dataset(name) or store.add_dataset(name, project)
    record: Json = {"status": "completed", "type": "regular", "evaluation_method": "dataset"}
    kept = ("name", "metadata", "tags", "type", "status", "evaluation_method", "optimization_id")
    record |= present({key: body.get(key) for key in kept}) | audit(at)
    record |= {
        "id": checked_id(body.get("id")),
        "dataset_id": dataset.record["id"],
        "dataset_name": dataset.record["name"],
        "project_id": store.project_id(project),
        "prompt_versions": [{"commit": p["id"][-8:]} | p for p in body.get("prompt_versions") or ()]
        or None,
    }
    # No version from the client means whichever is latest, even if the run uses an older one.
    versions = [v for v in dataset.versions if body.get("dataset_version_id") in (None, v.id)]
    experiment = Experiment(record, versions[-1] if versions else None)
    return store.experiments.setdefault(record["id"], experiment)


def add_trial(store: Store, experiment: Experiment, body: Json) -> None:
    version = experiment.version
    item = version.items.get(body["dataset_item_id"], {}) if version else {}
    policy = body.get("execution_policy") or item.get("execution_policy")
    trial = {key: body[key] for key in ("id", "experiment_id", "dataset_item_id", "trace_id")}
    experiment.trials[body["id"]] = trial | {
        "execution_policy": policy or (version and version.execution_policy) or _ONE_OF_ONE,
        "description": item.get("description"),
        "trace_visibility_mode": "default",
        **{key: experiment.record[key] for key in audit()},
    }
    store.experiment_of_trace[body["trace_id"]] = experiment


@route("POST experiments", writes=True)
def create(store: Store, request: Request) -> Reply:
    id_ = add_experiment(store, request.body).record["id"]
    return Reply(201, headers={"Location": f"/v1/private/experiments/{id_}"})


@route("GET experiments")
def list_experiments(store: Store, request: Request) -> Json:
    dataset, types = request.query.get("datasetId"), request.listed("types")
    found = [
        experiment
        for _, experiment in sorted(store.experiments.items(), reverse=True)
        if dataset in (None, experiment.record["dataset_id"])
        and request.query.get("name", "").lower() in experiment.record.get("name", "").lower()
        and (not types or experiment.record["type"] in types)
    ]
    return page(request, found, lambda experiment: _experiment(store, experiment))


@route("GET experiments/{id}")
def get(store: Store, request: Request, id_: str) -> Json:
    return _experiment(store, store.experiment(id_))


@route("PATCH experiments/{id}", writes=True)
def update(store: Store, request: Request, id_: str) -> None:
    experiment, body = store.experiment(id_), present(request.body)
    record = experiment.record
    record |= {
        key: body[key]
        for key in ("name", "metadata", "tags", "type", "status", "experiment_scores")
        if key in body
    }
    record["last_updated_at"] = audit()["last_updated_at"]
    if "tags_to_add" in body or "tags_to_remove" in body:
        tags = {*record.get("tags", ()), *body.get("tags_to_add", ())}
        record["tags"] = sorted(tags - set(body.get("tags_to_remove", ())))
    store.queue_rebuild(experiment)


@route("POST experiments/finish", writes=True)
def finish(store: Store, request: Request) -> None:
    for id_ in request.body["ids"]:  # it leaves the status as it was
        store.queue_rebuild(store.experiments.get(id_))


@route("POST experiments/delete", writes=True)
def delete(store: Store, request: Request) -> None:
    for id_ in request.body["ids"]:
        store.experiments.pop(id_, None)


@route("POST experiments/items", writes=True)
def create_trials(store: Store, request: Request) -> None:
    for body in request.body["experiment_items"]:
        experiment = store.experiment(body["experiment_id"])
        add_trial(store, experiment, body | {"id": checked_id(body.get("id"))})
        store.queue_rebuild(experiment)


@route("GET datasets/{id}/items/experiments/items")
def compare_rows(store: Store, request: Request, id_: str) -> Json:
    if not (ids := request.listed("experiment_ids")):
        raise invalid(400, "experiment_ids cannot be empty")
    # An unknown run, or another dataset's, just has no rows.
    known = (store.experiments[one] for one in ids if one in store.experiments)
    runs = [(e, shown(store, e)) for e in known if e.record["dataset_id"] == id_]
    versions = sorted((e.version for e, _ in runs if e.version), key=lambda v: v.id, reverse=True)

    def row(item_id: str) -> Json:
        item: Json = next((v.items[item_id] for v in versions if item_id in v.items), {"data": {}})
        by_run = {e.record["id"]: by_item[item_id] for e, by_item in runs if item_id in by_item}
        trials = [trial for some in by_run.values() for trial in some]
        if request.query.get("truncate") == "true":
            item = truncated(item)
            trials = [
                t | {k: cut_strings(t[k]) for k in ("input", "output") if k in t} for t in trials
            ]
        summaries = present({run: item_summary(some) for run, some in by_run.items()})
        fields = {"experiment_items": trials, "run_summaries_by_experiment": summaries or None}
        return present(item | {"id": item_id, "dataset_item_id": item_id} | fields)

    ran = ({"id": id_} for id_ in sorted({i for _, by_item in runs for i in by_item}, reverse=True))
    return page(request, matching(ran, request.listed("filters"), {"id"}), lambda r: row(r["id"]))
