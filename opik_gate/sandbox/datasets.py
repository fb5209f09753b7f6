"""Datasets, their versions and their items."""

import msgspec

from opik_gate.sandbox.filters import cut_whole, matching
from opik_gate.sandbox.store import Dataset, Store, Version, audit, checked_id
from opik_gate.sandbox.web import (
    Json,
    Reply,
    Request,
    Routes,
    invalid,
    json_reply,
    page,
    present,
    refuse,
    stream,
)

route = Routes()
_ITEM_FIELDS = {"id", "data", "trace_id", "span_id", "source"}


def _dataset(dataset: Dataset) -> Json:
    latest = dataset.versions[-1] if dataset.versions else None
    count = len(latest.items) if latest else 0
    return present(
        dataset.record | {"latest_version": latest and latest.summary, "dataset_items_count": count}
    )


def _version(dataset: Dataset, version: Version) -> Json:
    latest = version is dataset.versions[-1]
    fields = {
        "dataset_id": dataset.record["id"],
        "is_latest": latest,
        "tags": ["latest"] if latest else [],
        "items_total": len(version.items) - version.counter_drift,
        "evaluators": version.evaluators,
        "execution_policy": version.execution_policy,
    }
    return present(version.summary | fields)


def _items(dataset: Dataset, hash_or_tag: str | None, filters: list[Json]) -> list[Json] | None:
    """A version is named by its hash or a tag, never as `v3`."""
    versions = [v for v in dataset.versions if hash_or_tag in (None, "", "latest", v.id[-8:])]
    if not versions:
        return None if dataset.versions else []
    found = matching(versions[-1].items.values(), filters, _ITEM_FIELDS)
    return sorted(found, key=lambda item: item["id"], reverse=True)


def truncated(item: Json) -> Json:
    return item | {"data": {key: cut_whole(value) for key, value in item["data"].items()}}


@route("POST datasets", writes=True)
def create(store: Store, request: Request) -> Reply:
    body = request.body
    fields = {key: body.get(key) for key in ("type", "tags", "description")}
    dataset = store.add_dataset(body["name"], body.get("project_name"), **fields)
    return Reply(201, headers={"Location": f"/v1/private/datasets/{dataset.record['id']}"})


@route("GET datasets", anonymous=True)
def list_datasets(store: Store, request: Request) -> Json:
    project, name = request.query.get("project_id"), request.query.get("name", "").lower()
    found = [
        dataset
        for dataset in reversed(store.datasets.values())
        if project in (None, dataset.record["project_id"])
        and name in dataset.record["name"].lower()
    ]
    return page(request, found, _dataset)


@route("GET datasets/{id}", anonymous=True)
def get(store: Store, request: Request, id_: str) -> Json:
    return _dataset(store.dataset(id_))


@route("DELETE datasets/{id}", writes=True)
def delete(store: Store, request: Request, id_: str) -> None:
    store.datasets.pop(id_, None)


@route("POST datasets/retrieve", anonymous=True)
def retrieve(store: Store, request: Request) -> Reply:
    if not (dataset := store.find_dataset(request.body["dataset_name"])):
        raise invalid(404, "Dataset not found")
    project = store.find_project(request.body.get("project_name") or "")
    if project and project["id"] == dataset.record["project_id"]:
        return json_reply(_dataset(dataset))
    headers = {"X-Opik-Deprecation": "Found by a workspace-wide search; name its project."}
    return json_reply(_dataset(dataset), 200, **headers)


@route("GET datasets/{id}/versions")
def list_versions(store: Store, request: Request, id_: str) -> Json:
    dataset = store.dataset(id_)
    return page(request, dataset.versions[::-1], lambda version: _version(dataset, version))


@route("POST datasets/{id}/versions/retrieve")
def retrieve_version(store: Store, request: Request, id_: str) -> Json:
    dataset = store.dataset(id_)
    for version in dataset.versions:
        if version.name == request.body["version_name"]:
            return _version(dataset, version)
    raise refuse(404, "Version not found")


@route("POST datasets/{id}/items/changes", writes=True)
def change(store: Store, request: Request, id_: str) -> Reply:
    dataset, body = store.dataset(id_), request.body
    latest = dataset.versions[-1].id if dataset.versions else None
    if body.get("base_version") != latest and request.query.get("override") != "true":
        raise invalid(409, "Version conflict")
    version = dataset.branch()
    version.evaluators = body.get("evaluators", version.evaluators)
    version.execution_policy = body.get("execution_policy") or version.execution_policy
    return json_reply(_version(dataset, version), 201)


@route("PUT datasets/items", writes=True)
def put_items(store: Store, request: Request) -> None:
    body = request.body
    if not 1 <= len(body["items"]) <= 1000:
        raise invalid(422, "items size must be between 1 and 1000")
    items = [_checked_item(item) for item in body["items"]]
    if body.get("dataset_id"):
        dataset = store.dataset(body["dataset_id"])
    else:
        name = body["dataset_name"]
        dataset = store.find_dataset(name) or store.add_dataset(name, body.get("project_name"))
    # A known group writes into its own version, and no group edits the latest in place.
    group = body.get("batch_group_id")
    known = [version for version in dataset.versions if group in (None, version.batch_group_id)]
    version = known[-1] if known else dataset.branch(group)
    for item in items:
        version.items[item["id"]] = item | {"dataset_id": dataset.record["id"]}


def _checked_item(item: Json) -> Json:
    links = (bool(item.get("trace_id")), bool(item.get("span_id")))
    needed = {"sdk": (0, 0), "manual": (0, 0), "trace": (1, 0), "span": (1, 1)}
    if needed.get(item.get("source", "")) != links:
        raise invalid(422, "source does not fit trace_id and span_id")
    if not item.get("data") or not (item.get("description") or "x").strip():
        raise invalid(422, "data must not be empty, and description must not be blank")
    id_ = checked_id(item.get("id"))
    return {"tags": []} | present(item) | {"id": id_, "dataset_item_id": id_} | audit()


@route("GET datasets/items/{id}", anonymous=True)
def get_item(store: Store, request: Request, id_: str) -> Json:
    """Its last copy in any version, so a deleted item is found too."""
    for dataset in store.datasets.values():
        for version in reversed(dataset.versions):
            if id_ in version.items:
                return version.items[id_] | {"dataset_id": dataset.record["id"]}
    raise invalid(404, "Dataset item not found")


@route("GET datasets/{id}/items", anonymous=True)
def list_items(store: Store, request: Request, id_: str) -> Json:
    items = _items(store.dataset(id_), request.query.get("version"), request.listed("filters"))
    if items is None:
        raise refuse(404, "Version not found")
    reply = page(request, items, truncated if request.query.get("truncate") == "true" else dict)
    # Older servers count an `id` filter against the row's id, which is not the item's.
    by_id = any(one["field"] == "id" for one in request.listed("filters"))
    return reply | {"total": 0} if by_id and store.server_version.startswith("2.1.") else reply


@route("POST datasets/items/stream", anonymous=True)
def stream_items(store: Store, request: Request) -> Reply:
    body = request.body
    dataset = store.find_dataset(body["dataset_name"])
    filters = msgspec.json.decode(body.get("filters") or "[]")
    items = (dataset and _items(dataset, body.get("dataset_version"), filters)) or []
    before = body.get("last_retrieved_id") or "g"
    return stream(
        [i for i in items if i["id"] < before][: min(body.get("steam_limit") or 2000, 2000)]
    )
