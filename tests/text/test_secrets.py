import pytest

from opik_gate.text.secrets import redact, redact_within

cases = pytest.mark.parametrize


@cases(
    ("text", "shown"),
    [
        ("Server=x;Password=p4ss;Port=1", "Server=x;Password=[hidden];Port=1"),
        ("Uid=a;PWD={p;4 ss};", "Uid=a;PWD=[hidden];"),
        ("AccountKey=p4ss==;Name=x", "AccountKey=[hidden];Name=x"),
        ("host=x db_pass=p4ss port=1", "host=x db_pass=[hidden] port=1"),
        ("/feed?token=p4ss&page=2&sig=p4ss", "/feed?token=[hidden]&page=2&sig=[hidden]"),
        ("login(password='p4 ss', user='a')", "login(password=[hidden], user='a')"),
        ('{"client_secret": "p4ss", "n": 1}', '{"client_secret": [hidden], "n": 1}'),
        ('{"password": 12345678}', '{"password": [hidden]}'),
        (r"{\"password\": \"p4 ss\"}", r"{\"password\": [hidden]}"),
        ("AWS_SECRET_ACCESS_KEY: abcdefgh1234 was", "AWS_SECRET_ACCESS_KEY: [hidden] was"),
        ("login(password=b'p4 ss', token=p4ss)", "login(password=[hidden], token=[hidden])"),
    ],
)
def test_what_is_assigned_to_a_secrets_name_is_hidden(text, shown):
    assert redact(text) == shown


@cases(
    "text",
    [
        "max_tokens=5",
        "bypass=true",
        "Reset your password: open Settings",
        '{"pass": true}',
        "find(sort_key=name)",
        "password == x",
    ],
)
def test_ordinary_text_is_kept(text):
    assert redact(text) == text


@cases(
    ("name", "value", "hidden"),
    [
        ("STRIPE_SECRET_KEY", "planted-1", True),
        ("DB_PASS", "planted-1", True),
        ("SENDGRID_KEY", "planted-0123456789", True),
        ("SORT_KEY", "customer_id", False),
        ("PWD", "/srv/application/checkout", False),
    ],
)
def test_a_variable_is_hidden_if_it_is_named_like_a_secret(monkeypatch, name, value, hidden):
    monkeypatch.setenv(name, value)
    assert redact(f"Refused: {value}") == f"Refused: {'[hidden]' if hidden else value}"


def test_a_tools_arguments_lose_their_keys_and_keep_what_a_check_may_ask_about():
    arguments = {"url": "/orders?page_token=2", "with": ["sk-0123456789abcdef"]}
    assert redact_within(arguments) == {"url": "/orders?page_token=2", "with": ["[hidden]"]}


def test_a_tools_password_is_hidden_by_its_name():
    given = {"user": "u1", "password": "hunter2", "page_token": "p2", "login": {"accessToken": "x"}}
    hidden = {"password": "[hidden]", "login": {"accessToken": "[hidden]"}}
    assert redact_within(given) == given | hidden
