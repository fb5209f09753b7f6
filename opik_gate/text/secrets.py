"""Keeping keys, tokens and webhook URLs out of everything we print or store."""

import os
import re
from collections.abc import Callable
from typing import Any

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(
    r"(api_?key|(^|_)token|webhook_url|(access|private|secret)_key|secret|passw(or)?d|_pass|_pwd)$",
    re.IGNORECASE,
)
_MAYBE_SECRET_NAME = re.compile(r"(_key|_keys|_key_base|_dsn|passphrase|credentials?)$", re.I)
_CREDENTIAL = re.compile(
    r"(passw(or)?d|secret|(api|private|secret)_?key|(access|refresh|auth)_?token)$", re.I
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")
# The application's own keys are not in our environment, so they are known by their shape.
_KEY_SHAPED = re.compile(r"\b(sk-|xox[abp]-|gh[pos]_|AIza|AKIA)[\w-]{12,}|(?<=Bearer )\S{12,}")
_LABELLED_KEY = re.compile(r"(api[ _-]?key(?: provided)?['\"]? ?[:=] ?['\"]?)[\w*.-]{8,}", re.I)
# As in a connection string, a URL's query, a call's arguments or JSON.
_ASSIGNED_SECRET = re.compile(
    r"""( (?: passw(?:or)?d | passphrase | secret | token | signature | (?<![a-z])(?:pass|pwd|sig)
            | (?:[?&] | (?:account|access|api|secret|private)[_-]?) key )
          (?: \ ?=(?!=)\ ?
            | \\?['"]:\ ?(?=\\?['"])
            | (?:\\?['"])?:\ ?(?=\S{0,40}\d)(?=\S{8})  # but not a sentence that goes on
          ) )
        (?: b?'[^']*' | b?"(?:\\.|[^"\\]){0,500}" | \\".{0,500}?\\" | \{[^}]{0,200}\}
          | [^\s;&]*[^\s;&,)}] )""",
    re.IGNORECASE | re.VERBOSE,
)
_SHORTEST_SECRET = 8  # a placeholder key such as "x" must not blank out every x
_SHORTEST_MAYBE_SECRET = 16  # SORT_KEY=customer_id is no secret


def redact(text: str, *secrets: str | None) -> str:
    """Servers and libraries quote what they were sent, so their words pass through here."""
    return redactor(*secrets)(text)


def redact_within(data: Any) -> Any:
    """In JSON data: passwords and API keys, and no more, since checks go on to read the rest."""
    hide = _key_hider()

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                k: HIDDEN if v and _CREDENTIAL.search(str(k)) else within(v)
                for k, v in value.items()
            }
        if isinstance(value, list):
            return [within(part) for part in value]
        return hide(value) if isinstance(value, str) else value

    return within(data)


def redactor(*secrets: str | None) -> Callable[[str], str]:
    """For many texts: it reads the environment once."""
    hide = _key_hider(*secrets)
    return lambda text: _ASSIGNED_SECRET.sub(rf"\1{HIDDEN}", hide(text))


def _key_hider(*secrets: str | None) -> Callable[[str], str]:
    from_environment = (
        value
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name)
        or (_MAYBE_SECRET_NAME.search(name) and len(value) >= _SHORTEST_MAYBE_SECRET)
    )
    stripped = ((secret or "").strip() for secret in (*secrets, *from_environment))
    known = [secret for secret in stripped if len(secret) >= _SHORTEST_SECRET]

    def hide(text: str) -> str:
        for secret in known:
            text = text.replace(secret, HIDDEN)
        text = _LABELLED_KEY.sub(rf"\1{HIDDEN}", _KEY_SHAPED.sub(HIDDEN, text))
        return _URL_PASSWORD.sub("", text)

    return hide
