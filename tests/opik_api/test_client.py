import socket

import pytest

from opik_gate.opik_api import client
from opik_gate.sandbox.store import new_id
from opik_gate.sandbox.web import Reply, json_reply, refuse
from tests.helpers import as_json, assert_blocked, failing, verify
from tests.seed import SeededSuite


@pytest.fixture
def unconfigured(sandbox, monkeypatch):
    """The SDK's default is its cloud, so a proxy on loopback catches what a broken check sends."""
    monkeypatch.setenv("HTTPS_PROXY", sandbox.url)
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("OPIK_URL_OVERRIDE")


@pytest.fixture
def runs(suite):
    return suite.run(), suite.run()


def test_not_configured(unconfigured):
    assert_blocked(verify(), "not configured", "opik configure")
    assert_blocked(as_json("capture", new_id()), "not configured", "opik configure")


def test_a_key_and_a_workspace_from_the_config_file(sandbox, runs, monkeypatch, tmp_path):
    sandbox.store.api_key, sandbox.store.workspace = "right-key-123", "acme"
    monkeypatch.setenv("OPIK_CONFIG_PATH", str(tmp_path / "config"))
    (tmp_path / "config").write_text("[opik]\napi_key = right-key-123\nworkspace = acme\n")
    assert verify()["compare_url"].startswith(f"{sandbox.url}/acme/projects/")
    monkeypatch.setenv("OPIK_API_KEY", "wrong-key-123")
    assert_blocked(verify(), "refused the key", "opik configure")


def test_a_workspace_that_self_hosted_opik_answers_with_404(runs, monkeypatch):
    monkeypatch.setenv("OPIK_WORKSPACE", "acme")
    assert_blocked(verify(), "workspace 'acme'", "opik configure")


def test_a_broken_config_file_is_not_quoted(monkeypatch, tmp_path):
    (tmp_path / "config").write_text("api_key = secret-of-the-file")
    monkeypatch.setenv("OPIK_CONFIG_PATH", str(tmp_path / "config"))
    result = verify()
    assert_blocked(result, "configuration cannot be read", "opik configure")
    assert "secret-of-the-file" not in str(result)


def test_unreachable(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}/api"
        monkeypatch.setenv("OPIK_URL_OVERRIDE", f"http://me:password@{url}")
        result = verify()
        assert_blocked(result, "unreachable", f"http://{url}")
        assert "password" not in str(result)
        monkeypatch.setenv("OPIK_URL_OVERRIDE", url)
        assert_blocked(verify(), "not an http(s) URL")


def test_the_ui_address_can_be_overridden(runs, monkeypatch):
    monkeypatch.setenv("OPIK_GATE_UI_URL", "https://opik.example/")
    assert verify()["compare_url"].startswith("https://opik.example/default/projects/")


def test_wrong_names_get_the_nearest_right_one(sandbox, runs):
    other = SeededSuite(sandbox, "search-suite", project="search")
    sandbox.store.add_dataset("examples", "support-bot")
    assert_blocked(verify("suit"), "no test suite named 'suit'", "'suite'")
    assert_blocked(verify("examples"), "plain dataset", "scores")
    assert_blocked(verify("suite", "--project", "search"), "another project", "'search-suite'")
    assert_blocked(verify(*runs, "--project", "search"), "another project")
    assert_blocked(verify("suite", "--project", "serch"), "no project", "'search'")
    assert_blocked(verify(runs[0], new_id()), "no run with the id")
    assert_blocked(verify(runs[0], "../projects"), "not a run's id, name or link")
    assert_blocked(verify(runs[0], runs[0].upper()), "the same run")
    assert_blocked(verify(runs[0], other.run()), "another suite")
    assert verify("SUITE", "--project", "Support-Bot")["status"] == "ship"
    assert sandbox.writes == 0


def test_a_rate_limit_is_waited_out(sandbox, runs):
    sandbox.fault = failing("/spans", refuse(429, "slow down", **{"RateLimit-Reset": "1"}), times=2)
    assert verify()["status"] == "ship"


def test_a_rate_limit_that_does_not_lift_blocks(sandbox, runs):
    sandbox.fault = failing("/spans", refuse(429, "slow down", **{"RateLimit-Reset": "301"}))
    assert_blocked(verify(), "rate limit")


def test_a_reply_past_the_limit_is_refused(sandbox, runs, monkeypatch):
    monkeypatch.setattr("opik_gate.opik_api.pages.PAGE_BYTES", 500_000)
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 1_000_000)
    sandbox.fault = failing("/experiments/items", Reply(200, b" " * 1_000_001))
    assert_blocked(verify(), "over the limit of 1 MB")


def test_a_run_past_the_limit_is_refused_after_one_page(sandbox, runs):
    sandbox.fault = failing("/experiments/items", json_reply({"total": 1_000_001, "content": []}))
    assert_blocked(verify(), "the limit is 1,000,000")
    assert sum("/experiments/items" in request.path for request in sandbox.requests) <= 2


def test_with_only_a_key_links_name_the_keys_own_workspace(sandbox, runs, monkeypatch):
    sandbox.store.api_key, sandbox.store.workspace = "the-key", "acme"
    monkeypatch.setenv("OPIK_API_KEY", "the-key")
    assert verify()["compare_url"].startswith(f"{sandbox.url}/acme/projects/")


def test_an_untrusted_certificate_is_named(untrusted_url, monkeypatch):
    monkeypatch.setenv("OPIK_URL_OVERRIDE", f"{untrusted_url}/api")
    assert_blocked(verify(), "certificate", "SSL_CERT_FILE")
