"""Traces, spans, assertion results and feedback scores."""

from bisect import bisect_left
from collections import defaultdict
from datetime import datetime
from operator import itemgetter
from typing import cast
from urllib.parse import unquote_plus

from opik_gate.sandbox.attachments import restored
from opik_gate.sandbox.filters import cut_whole, matching, scored
from opik_gate.sandbox.snapshots import trace_cost
from opik_gate.sandbox.store import Store, audit, checked_id, new_id
from opik_gate.sandbox.web import Json, Request, Routes, invalid, page, present, refuse

route = Routes()
_DOLLARS_A_TOKEN = {
    "gpt-5-nano": {"prompt_tokens": 5e-8, "completion_tokens": 4e-7},
    "gpt-4o-mini": {"prompt_tokens": 1.5e-7, "completion_tokens": 6e-7},
}
_MOST_IN_A_BATCH = 1000


def _batch(request: Request, key: str) -> list[Json]:
    if not 1 <= len(records := request.body[key]) <= _MOST_IN_A_BATCH:
        raise invalid(422, f"{key} size must be between 1 and {_MOST_IN_A_BATCH}")
    return list(records)


def _ingested(store: Store, body: Json, earlier: Json | None) -> Json:
    """A record can arrive twice, at its start and at its end, and in either order."""
    record = present(body) | audit()
    record = record | earlier if earlier and "end_time" in earlier else (earlier or {}) | record
    record |= {
        "id": checked_id(body["id"]),
        "project_id": store.project_id(body.get("project_name")),
    }
    record.pop("project_name", None)
    if "end_time" in record:
        start, end = (datetime.fromisoformat(record[key]) for key in ("start_time", "end_time"))
        record["duration"] = (end - start).total_seconds() * 1000
    return record


@route("POST traces/batch", writes=True)
def create_traces(store: Store, request: Request) -> None:
    for body in _batch(request, "traces"):
        store.traces[body["id"]] = _ingested(store, body, store.traces.get(body["id"]))
        store.queue_rebuild(store.experiment_of_trace.get(body["id"]))


@route("POST spans/batch", writes=True)
def create_spans(store: Store, request: Request) -> None:
    for body in _batch(request, "spans"):
        spans = store.spans[body["trace_id"]]
        span = spans[body["id"]] = _ingested(store, body, spans.get(body["id"]))
        prices, usage = _DOLLARS_A_TOKEN.get(span.get("model", ""), {}), span.get("usage", {})
        cost = span.pop("total_estimated_cost", 0)
        cost = cost or sum(price * usage.get(kind, 0) for kind, price in prices.items())
        span |= present({"total_estimated_cost": cost or None})
        store.queue_rebuild(store.experiment_of_trace.get(body["trace_id"]))


@route("PUT assertion-results", writes=True)
def put_results(store: Store, request: Request) -> None:
    for one in _batch(request, "assertion_results"):
        result = {
            "value": one["name"],
            "passed": one["status"] == "passed",
            "reason": one.get("reason"),
        }
        store.results[one["entity_id"]][one["name"]] = present(result)
        store.queue_rebuild(store.experiment_of_trace.get(one["entity_id"]))


@route("PUT traces/feedback-scores", writes=True)
def put_scores(store: Store, request: Request) -> None:
    for one in request.body["scores"]:
        score = {key: one.get(key) for key in ("name", "value", "source", "reason")}
        store.scores[one["id"]][one["name"]] = present(score)
        store.queue_rebuild(store.experiment_of_trace.get(one["id"]))


def _trace(store: Store, trace: Json, request: Request) -> Json:
    id_ = trace["id"]
    fields = {
        "total_estimated_cost": trace_cost(store, id_),
        "feedback_scores": store.scores_of(id_),
        "comments": store.comments.get(id_),
        "span_count": len(
            types := [span.get("type") for span in store.spans.get(id_, {}).values()]
        ),
        "llm_span_count": types.count("llm"),
        "has_tool_spans": "tool" in types,
    }
    if request.query.get("strip_attachments") != "true":
        fields |= {key: restored(store, trace.get(key)) for key in ("input", "output")}
    return present(trace | fields)


@route("GET traces/{id}", anonymous=True)
def get_trace(store: Store, request: Request, id_: str) -> Json:
    if id_ not in store.traces:
        raise refuse(404, "Trace not found")
    return _trace(store, store.traces[id_], request)


@route("GET traces", anonymous=True, bucket="Get-Traces")
def list_traces(store: Store, request: Request) -> Json:
    project, oldest = _project(store, request), _id_at(request, "from_time", "0")
    found = [t for t in store.traces.values() if t["project_id"] == project and t["id"] >= oldest]
    for one in request.listed("filters"):
        found = [trace for trace in found if passes(store, trace, one)]
    order = next(iter(request.listed("sorting")), {"field": "id", "direction": "DESC"})
    found.sort(key=itemgetter(order["field"]), reverse=order["direction"] == "DESC")
    exclude = set(request.listed("exclude"))
    return page(request, found, lambda t: _trimmed(_trace(store, t, request), request, exclude))


def passes(store: Store, record: Json, filter: Json) -> bool:
    """For a trace or a thread."""
    id_, value = str(record.get("thread_model_id", record["id"])), filter["value"]
    match filter["field"], filter["operator"]:
        case "experiment_id", "=":
            run = store.experiment_of_trace.get(id_)
            return run is not None and run is store.experiments.get(value)
        case "feedback_scores", _:
            return scored(store.scores_of(id_) or [], filter)
        case "thread_id", "=":  # unlike other texts, it minds its case
            return bool(record.get("thread_id") == value)
        case "tags", "=":
            return unquote_plus(value) in record.get("tags", ())
        case "error_info", "is_not_empty":
            return "error_info" in record
        case "annotation_queue_ids", "contains":
            return id_ in store.queued.get(value, ())
    return bool(matching([record], [filter], {"id", "name", "source"}))


@route("GET spans", anonymous=True, bucket="Get-Spans")
def list_spans(store: Store, request: Request) -> Json:
    project = _project(store, request)
    if trace_id := request.query.get("trace_id"):
        spans = [s for s in store.spans.get(trace_id, {}).values() if s["project_id"] == project]
    else:
        spans = _spans_by_project(store)[project]
        # The times bound the timestamp inside the id, not `start_time`.
        bounds = (_id_at(request, "from_time", "0"), _id_at(request, "to_time", "g") + "g")
        first, last = (bisect_left(spans, bound, key=itemgetter("id")) for bound in bounds)
        spans = spans[first:last]
    found = matching(spans, request.listed("filters"), {"id", "name", "type", "source"})
    found = [span for span in found if request.query.get("type") in (None, span.get("type"))]
    found.sort(key=lambda s: (s["trace_id"], s.get("parent_span_id", ""), s["id"]), reverse=True)
    exclude = set(request.listed("exclude"))
    return page(request, found, lambda span: _trimmed(span, request, exclude))


def _spans_by_project(store: Store) -> dict[str, list[Json]]:
    if "spans" not in store.cache:
        store.cache["spans"] = index = defaultdict[str, list[Json]](list)
        every = (span for of_trace in store.spans.values() for span in of_trace.values())
        for span in sorted(every, key=itemgetter("id")):
            index[span["project_id"]].append(span)
    return cast(dict[str, list[Json]], store.cache["spans"])


def _id_at(request: Request, name: str, otherwise: str) -> str:
    moment = request.query.get(name)
    return new_id(datetime.fromisoformat(moment).timestamp())[:13] if moment else otherwise


def _project(store: Store, request: Request) -> str:
    named = store.find_project(request.query.get("project_name", ""))
    if not (project := named or store.projects.get(request.query.get("project_id", ""))):
        raise refuse(404, "Project not found")
    return str(project["id"])


def _trimmed(record: Json, request: Request, exclude: set[str]) -> Json:
    record = {key: value for key, value in record.items() if key not in exclude}
    if request.query.get("truncate") == "true":
        record |= {key: cut_whole(record[key]) for key in ("input", "output") if key in record}
    return record
