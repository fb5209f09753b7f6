"""A Prefect server on loopback, for when none is configured."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import httpx

from opik_gate.errors import Blocked
from opik_gate.text.secrets import redact

_START_SECONDS = 180
_GRACE_SECONDS = 5


class LocalServer:
    """Starts at once; `wait` blocks until it answers, so other work can go on meanwhile."""

    def __init__(self, port: int, home: Path) -> None:
        try:
            with socket.create_server(("127.0.0.1", port)) as probe:
                port = probe.getsockname()[1]
        except OSError as error:
            raise Blocked(
                f"A local Prefect server cannot start on port {port}: {error.strerror}.",
                "Choose another with --port, or set PREFECT_API_URL to the server to use.",
            ) from None
        self.url = f"http://127.0.0.1:{port}"
        self.api_url = f"{self.url}/api"
        self._stopping = Event()
        home.mkdir(parents=True, exist_ok=True)
        self._log = home / "opik-gate-server.log"
        command = [sys.executable, "-P", "-m", "prefect", "server", "start", "--analytics-off"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*command, "--host", "127.0.0.1", "--port", str(port)],
                env=os.environ | self._settings(port),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _settings(self, port: int) -> dict[str, str]:
        return {
            "PREFECT_API_URL": self.api_url,
            # It has no login, so by default any web page the user opens could start runs on it.
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"{self.url},http://localhost:{port}",
            # In memory, a restart during a nightly would leave its one slot taken for ever.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
                "prefect.server.concurrency.lease_storage.filesystem"
            ),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        }

    def wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(trust_env=False) as http:
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if http.get(f"{self.api_url}/health").is_success:
                        return
                time.sleep(0.1)
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise Blocked(
            "The local Prefect server did not start.", f"Read {self._log}.", redact(last_words)
        )

    def if_it_dies(self, react: Callable[[Path], None]) -> None:
        """`react` is given the server's log."""

        def watch() -> None:
            self._process.wait()
            # Ctrl-C in a terminal reaches the server too, a moment before we come to stop it.
            if not self._stopping.wait(_GRACE_SECONDS):
                react(self._log)

        Thread(target=watch, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self._process.kill()
        self._process.wait()


@contextmanager
def local_server(port: int, home: Path) -> Iterator[LocalServer]:
    server = LocalServer(port, home)
    try:
        yield server
    finally:
        server.stop()
