"""Keeping keys, tokens and webhook URLs out of everything we print or store."""

import os
import re

_SECRET_NAME = re.compile(r"(API_KEY|_TOKEN|WEBHOOK_URL|SECRET_ACCESS_KEY)$")
_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")
# The application's own keys are not in our environment.
_KEY_SHAPED = re.compile(r"\b(sk-|xox[abp]-|gh[pos]_|AIza|AKIA)[\w-]{12,}|(?<=Bearer )\S{12,}")
_SHORTEST_SECRET = 8  # a placeholder key such as "x" must not blank out every x


def redact(text: str, *secrets: str | None) -> str:
    """Servers and libraries quote what they were sent, so their words pass through here."""
    from_environment = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    for secret in (*secrets, *from_environment):
        if secret and len(secret := secret.strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[hidden]")
    return _URL_PASSWORD.sub("", _KEY_SHAPED.sub("[hidden]", text))
