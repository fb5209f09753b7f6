"""One stand-in and one real Prefect server per test process, and nothing of the user's own."""

import os
import re
import shutil
import ssl
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
import trustme
from hypothesis import HealthCheck, settings

from opik_gate.sandbox.environment import isolate
from opik_gate.sandbox.server import Sandbox
from opik_gate.sandbox.slack import WEBHOOK_PATH
from tests.seed import SeededSuite
from tests.team import Team

pytest.register_assert_rewrite("tests.demo")
LIVE = bool(os.environ.get("OPIK_GATE_TEST_LIVE"))
USERS_ENVIRONMENT = dict(os.environ)
ALL_FAULTS = bool(os.environ.get("OPIK_GATE_TEST_ALL_FAULTS"))
HOME = Path(tempfile.mkdtemp(prefix="opik-gate-tests-"))
SANDBOX = Sandbox().__enter__()
isolate(SANDBOX.url, HOME)
os.environ.update(OPIK_GATE_RETRY_SECONDS="0.01", PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")
os.environ.update({k: v for k, v in USERS_ENVIRONMENT.items() if k.startswith("OPIK_GATE_TEST")})
if not LIVE:  # each HTTP client would spend 40 ms on loading the system's certificates
    os.environ["SSL_CERT_FILE"] = str(HOME / "ca.pem")
    trustme.CA().cert_pem.write_to_path(HOME / "ca.pem")
else:
    del os.environ["OPIK_URL_OVERRIDE"], os.environ["OPIK_CONFIG_PATH"]
    del os.environ["NO_PROXY"]
    os.environ.update(
        {k: v for k, v in USERS_ENVIRONMENT.items() if re.match("OPIK_|(?i:.*_proxy)", k)}
    )

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    if LIVE:  # any other test would write to the user's Opik outside a throwaway project
        items[:] = [item for item in items if item.get_closest_marker("contract")]
    if not os.environ.get("OPIK_GATE_TEST_FRAMEWORKS"):
        items[:] = [item for item in items if not item.get_closest_marker("frameworks")]
    slow = [item for item in items if item.get_closest_marker("slow")]
    # The longest goes first. At the end, it would keep the other processes waiting.
    items.sort(key=lambda item: item.path.name != "test_wheel.py")
    if not os.environ.get("CI"):
        for item in slow:
            item.add_marker(pytest.mark.skip(reason="it starts its own servers; set CI=true"))


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    from opik_gate.capturing import store
    from opik_gate.judging import model
    from opik_gate.opik_api import client, lag
    from opik_gate.slack import delivery

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(model, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(lag, "POLL_SECONDS", 0.1)
    if not LIVE:
        monkeypatch.setattr(lag, "SDK_BATCHING", timedelta(0))
    monkeypatch.setattr(store, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(delivery, "SECONDS_BETWEEN_POSTS", 0)
    SANDBOX.reset()
    return SANDBOX


@pytest.fixture
def all_faults():
    return ALL_FAULTS


@pytest.fixture
def users_environment():
    return USERS_ENVIRONMENT


@pytest.fixture
def suite(sandbox):
    return SeededSuite(sandbox)


@pytest.fixture
def team():
    team = Team()
    yield team
    team.remove()


@pytest.fixture
def dataset_team(team):
    team.add_dataset(4)
    return team


@pytest.fixture
def webhook(sandbox, monkeypatch):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", sandbox.url + WEBHOOK_PATH)
    return sandbox.slack


@pytest.fixture
def untrusted_url():
    """A stand-in behind a certificate that no known authority has signed."""
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Sandbox()
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        yield server.url.replace("http", "https")


@pytest.fixture(scope="session")
def prefect_server():
    from opik_gate.deployments.local_server import local_server
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogHandler

    with local_server(0, HOME) as server:
        server.wait()
        yield server
        APILogHandler().flush()
        EventsWorker.drain_all()


@pytest.fixture
def prefect(prefect_server, monkeypatch):
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, temporary_settings

    from tests.helpers import forget_suites

    monkeypatch.setenv("PREFECT_API_URL", prefect_server.api_url)
    addresses = {PREFECT_API_URL: prefect_server.api_url, PREFECT_UI_URL: prefect_server.url}
    with temporary_settings(addresses), get_client(sync_client=True) as client:
        forget_suites(client)
        yield client


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser, args=quiet)
        yield chromium.new_page(viewport={"width": 1280, "height": 1000})
        chromium.close()
