"""What people review with: threads, comments, annotation queues and feedback definitions."""

from opik_gate.sandbox.filters import matching
from opik_gate.sandbox.store import Store, audit, checked_id, new_id
from opik_gate.sandbox.traces import passes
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
)

route = Routes()


def _threads(store: Store, project_id: str) -> dict[str, Json]:
    """By id, newest first. Scores, comments and queues know a thread by its `thread_model_id`."""
    threads: dict[str, Json] = {}
    for id_, trace in sorted(store.traces.items()):
        if trace["project_id"] == project_id and (name := trace.get("thread_id")):
            model_id = f"{id_[:-12]}{id_[:-13:-1]}"
            thread = {"id": name, "project_id": project_id, "thread_model_id": model_id}
            thread |= {
                "feedback_scores": store.scores_of(model_id),
                "comments": store.comments.get(model_id),
            }
            threads.setdefault(name, present(thread | {"status": "active"}))
    return dict(reversed(threads.items()))


@route("POST traces/threads/retrieve", anonymous=True)
def get_thread(store: Store, request: Request) -> Json:
    if not (project_id := request.body.get("project_id")):
        raise invalid(422, "The request body must provide either a project_name or a project_id")
    if not (thread := _threads(store, project_id).get(request.body["thread_id"])):
        raise refuse(404, f"Trace Thread id: {request.body['thread_id']} not found")
    return thread


@route("GET traces/threads", anonymous=True)
def list_threads(store: Store, request: Request) -> Json:
    threads, filters = _threads(store, request.query["project_id"]), request.listed("filters")
    return page(request, [t for t in threads.values() if all(passes(store, t, f) for f in filters)])


@route("PUT traces/threads/feedback-scores", writes=True)
def score_threads(store: Store, request: Request) -> None:
    for one in request.body["scores"]:
        thread = _threads(store, store.project_id(one.get("project_name")))[one["thread_id"]]
        score = {key: one.get(key) for key in ("name", "value", "source", "reason")}
        store.scores[thread["thread_model_id"]][one["name"]] = present(score)


@route("POST traces/{id}/comments", writes=True)
@route("POST traces/threads/{id}/comments", writes=True)
def comment(store: Store, request: Request, id_: str) -> Reply:
    store.comments[id_].append({"id": new_id(), "text": request.body["text"]})
    return json_reply({"id": store.comments[id_][-1]["id"]}, 201)


@route("GET traces/feedback-scores/names")
def score_names(store: Store, request: Request) -> Json:
    ids = (i for i, t in store.traces.items() if t["project_id"] == request.query["project_id"])
    names = {score["name"] for id_ in ids for score in store.scores_of(id_) or ()}
    return {"scores": [{"name": name} for name in sorted(names)]}


@route("POST annotation-queues", writes=True)
def create_queue(store: Store, request: Request) -> Reply:
    id_ = checked_id(request.body.get("id"))
    store.queues[id_] = present(request.body) | {"id": id_} | audit()
    return Reply(201)


@route("POST annotation-queues/{id}/items/add", writes=True)
def add_to_queue(store: Store, request: Request, id_: str) -> None:
    store.queued[id_].update(request.body["ids"])


@route("GET annotation-queues")
def list_queues(store: Store, request: Request) -> Json:
    queues = matching(reversed(store.queues.values()), request.listed("filters"), {"project_id"})
    return page(request, [q | {"items_count": len(store.queued.get(q["id"], ()))} for q in queues])


@route("POST feedback-definitions", writes=True)
def define(store: Store, request: Request) -> Reply:
    if (name := request.body["name"].lower()) in store.definitions:
        raise invalid(409, "Feedback already exists")
    store.definitions[name] = request.body | {"id": new_id()} | audit()
    return Reply(201)


@route("DELETE feedback-definitions/{id}", writes=True)
def delete_definition(store: Store, request: Request, id_: str) -> None:
    store.definitions = {name: one for name, one in store.definitions.items() if one["id"] != id_}


@route("GET feedback-definitions")
def list_definitions(store: Store, request: Request) -> Json:
    part = request.query.get("name", "").lower()
    return page(request, [one for name, one in store.definitions.items() if part in name])
