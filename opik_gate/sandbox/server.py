"""The stand-in's HTTP server: routing, authentication, rate limits and injected faults."""

import gzip
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self, cast
from urllib.parse import parse_qsl, urlsplit

import msgspec

from opik_gate.sandbox import attachments, datasets, experiments, review, traces, workspace
from opik_gate.sandbox.model import ScriptedModel
from opik_gate.sandbox.slack import SlackSink
from opik_gate.sandbox.snapshots import rebuild_due
from opik_gate.sandbox.store import Store
from opik_gate.sandbox.web import Reply, Request, Route, json_reply, refuse

_ROUTES = [*workspace.route, *datasets.route, *experiments.route, *traces.route]
_ROUTES += [*review.route, *attachments.route]

# A fault gets the request and a function that serves it, and says what goes on the wire.
Outcome = Reply | Literal["drop"] | tuple[Literal["truncate"], Reply]
Fault = Callable[[Request, Callable[[], Reply]], Outcome]


class Sandbox(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.delay = delay
        self.lock = threading.RLock()
        self.reset()

    def reset(self) -> None:
        with self.lock:
            self.store, self.model, self.slack = Store(), ScriptedModel(), SlackSink()
            self.fault: Fault | None = None
            self.requests: list[Request] = []
            self.writes = 0
            self._windows: dict[str, tuple[float, int]] = defaultdict(lambda: (0.0, 0))

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a client that gave up
            super().handle_error(request, client_address)

    def answer(self, request: Request) -> Reply:
        with self.lock:
            if request.path == "/v1/chat/completions":
                return self.model.complete(request)
            if request.path == "/slack/api/chat.postMessage":
                return self.slack.post_message(request)
            if request.path == "/slack/api/auth.test":
                return self.slack.test_token(request)
            if request.path.startswith("/slack/"):
                return self.slack.webhook(request)
            for route in _ROUTES:
                if route.method == request.method and (
                    match := route.pattern.fullmatch(request.path)
                ):
                    try:
                        return self._answer_as_opik(route, request, match.groups())
                    except Reply as refusal:
                        return refusal
            return refuse(404, "HTTP 404 Not Found")

    def _answer_as_opik(self, route: Route, request: Request, ids: tuple[str, ...]) -> Reply:
        store = self._visible_store(route, request)
        self._limit_rate(route.bucket)
        rebuild_due(store)
        # Reads are remembered until the next write, so a benchmark times the client and not us.
        key = (request.path, str(request.query), "" if route.writes else str(request.body))
        if key in store.cache and not route.writes:
            return cast(Reply, store.cache[key])
        reply = route.handler(store, request, *ids)
        if not isinstance(reply, Reply):
            reply = Reply() if reply is None else json_reply(reply)
        if route.writes:
            self.writes += 1
            store.cache.clear()
        else:
            store.cache[key] = reply
        return reply

    def _visible_store(self, route: Route, request: Request) -> Store:
        store, headers = self.store, request.headers
        if "/private/" not in request.path:
            return store
        if store.api_key is None:
            if headers.get("comet-workspace", "default") != "default":
                raise refuse(404, "Workspace not found")
        elif headers.get("comet-workspace") not in (store.workspace, "default"):
            raise refuse(403, "User not allowed to access workspace")
        elif headers.get("authorization") != store.api_key:
            if not route.anonymous:
                raise refuse(401, "User with provided api key not found")
            return Store()
        return store

    def _limit_rate(self, bucket: str | None) -> None:
        if bucket is None or self.store.requests_a_minute is None:
            return
        now = time.time()
        ends, used = self._windows[bucket] if self._windows[bucket][0] > now else (now + 60, 0)
        if used >= self.store.requests_a_minute:
            raise refuse(
                429, "Too Many Requests", **{"RateLimit-Reset": str(max(1, int(ends - now)))}
            )
        self._windows[bucket] = ends, used + 1


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Sandbox

    def _serve(self) -> None:
        sandbox, url = self.server, urlsplit(self.path)
        body = self._body()
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        is_file = url.path.endswith(("/attachment/upload", "/otel/v1/traces"))
        parsed = body if is_file else msgspec.json.decode(body or b"null")
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), headers, parsed)
        if not request.path.endswith("/ping"):  # the SDK sends these in the background
            sandbox.requests.append(request)
        time.sleep(sandbox.delay)
        fault = sandbox.fault or (lambda _, serve: serve())
        outcome = fault(request, lambda: sandbox.answer(request))
        if isinstance(outcome, Reply):
            self._send(outcome, whole=True)
            return
        self.close_connection = True
        if outcome != "drop":
            self._send(outcome[1], whole=False)

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _send(self, reply: Reply, whole: bool) -> None:
        body, headers = reply.body, reply.headers | {"Content-Type": reply.content_type}
        if len(body) >= 256 and "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers = reply.gzipped, headers | {"Content-Encoding": "gzip"}
        self.send_response(reply.status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if whole else body[: len(body) // 2])

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, format: str, *args: Any) -> None:
        pass
