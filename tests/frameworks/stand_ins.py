"""What agents need of the stand-in: a model that calls tools, and Opik's OpenTelemetry intake."""

import json
import re
from contextlib import suppress

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from opik_gate.sandbox.store import iso, new_id
from opik_gate.sandbox.web import Reply, Request, json_reply


def for_agents(sandbox):
    ids = {}

    def fault(request, serve):
        if request.path.endswith("/otel/v1/traces"):
            return take_spans(sandbox, request, ids)
        return (
            agents_model(request)
            if "SAY<" in str(request.body) and "/api/" not in request.path
            else serve()
        )

    sandbox.fault = fault


def agents_model(request):
    """It does as its prompt says: REFUND<amount> once, and then SAY<text>."""
    tools = json.dumps(request.body.get("tools", []))
    prompt = json.dumps([request.body.get(key) for key in ("instructions", "input", "messages")])
    say, amount = (re.search(rf"{word}<(.*?)>", prompt)[1] for word in ("SAY", "REFUND"))
    call = None
    if "refund" in tools and not re.search(r"refunded|\Wok\W", prompt):
        call = {"name": "refund", "arguments": json.dumps({"order": "18", "amount": float(amount)})}
    elif "submit" in tools:  # DSPy's
        call = {"name": "submit", "arguments": json.dumps({"answer": say})}
    text = (
        "<next_thought>\nIt is 7 days.\n</next_thought>"
        if "submit" in tools
        else None
        if call
        else say
    )
    as_its_api = _response if request.path.endswith("/responses") else _completion
    return json_reply({"id": "x", "model": "gpt-4o-mini"} | as_its_api(text, call))


def _completion(text, call):
    calls = {"tool_calls": [{"id": "c1", "type": "function", "function": call}]} if call else {}
    message = {"role": "assistant", "content": text} | calls
    return {
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def _response(text, call):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "role": "assistant", "content": content}] * bool(text)
    output += [{"type": "function_call", "call_id": f"c-{call['name']}"} | call] if call else []
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage["input_tokens_details"] = {"cached_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    done = {"status": "completed"}
    items = [one | done | {"id": f"i{number}"} for number, one in enumerate(output)]
    return done | {"object": "response", "created_at": 0, "output": items, "usage": usage}


def take_spans(sandbox, request, ids):
    """It sorts attributes as Opik 2.1.24 was seen to for Pydantic AI."""
    sent = ExportTraceServiceRequest.FromString(request.body).resource_spans
    spans = [span for resource in sent for scope in resource.scope_spans for span in scope.spans]
    for span in spans:
        found = {one.key: _value(one.value) for one in span.attributes}
        start, end = span.start_time_unix_nano / 1e9, span.end_time_unix_nano / 1e9

        def id_for(otel_id, start=start):
            return ids.setdefault(otel_id, new_id(start)) if otel_id else None

        is_model = found.get("gen_ai.operation.name") == "chat"
        outputs = ("final_result", "gen_ai.output.messages", "gen_ai.tool.call.result")
        inputs = r"pydantic_ai\..*|gen_ai\.(input|aggregated|system_|tool\.call\.arg).*"
        record = {
            "name": span.name,
            "project_name": request.headers.get("projectname"),
            "start_time": iso(start),
            "end_time": iso(end),
            "source": "sdk",
            "input": {key: value for key, value in found.items() if re.fullmatch(inputs, key)},
            "output": {key: value for key, value in found.items() if key in outputs},
            "metadata": {"integration": "pydantic-ai"},
        }
        trace_id = found.get("opik.trace_id") or id_for(span.trace_id)
        of_span = {
            "id": found.get("opik.span_id") or id_for(span.span_id),
            "trace_id": trace_id,
            "parent_span_id": found.get("opik.parent_span_id") or id_for(span.parent_span_id),
            "type": "llm" if is_model else "general",
            "total_estimated_cost": found.get("operation.cost") if is_model else None,
        }
        _write(sandbox, "spans", record | of_span)
        if not of_span["parent_span_id"]:
            thread = {"thread_id": found.get("gen_ai.conversation.id")}
            _write(sandbox, "traces", record | thread | {"id": trace_id})
    return Reply(200)


def _value(wrapped):
    value = getattr(wrapped, wrapped.WhichOneof("value"))
    if hasattr(value, "values"):
        return [_value(one) for one in value.values]
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) and value[:1] in "[{" else value
    return value


def _write(sandbox, kind, record):
    sandbox.answer(Request("POST", f"/api/v1/private/{kind}/batch", {}, {}, {kind: [record]}))
