"""Finding the user's application."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.users_code import imported

_ANY_ENTRYPOINT = "*"


def load_app(app: Any) -> Any:
    """From `module:function`, a map of entrypoints to those, or the application itself."""
    if not app:
        raise Blocked(
            "No application is named.", "Give --app MODULE:FUNCTION, or set `app` in the policy."
        )
    if isinstance(app, Mapping):
        return {entrypoint: load_app(one) for entrypoint, one in app.items()}
    loaded = imported(app.strip(), "The application") if isinstance(app, str) else app
    if inspect.isclass(loaded) or not (callable(loaded) or hasattr(loaded, "invoke")):
        raise Blocked(
            f"'{app}' is neither a function nor an object with `invoke`.",
            "Name the function that answers one input.",
        )
    return loaded


def app_for(app: Any, item: wire.WholeItem) -> Any:
    if not isinstance(app, Mapping):
        return app
    named = item.entrypoint  # a span's name can hold spaces, so only `app` shows where it ends
    fitting = [key for key in app if re.match(rf"{re.escape(key)}(?![\w.-]*\w)", named)]
    if (key := max(fitting, key=len, default=_ANY_ENTRYPOINT)) in app:
        return app[key]
    which = f"the entrypoint '{named[:80]}'" if named else "no entrypoint"
    raise Blocked(
        f"Item {item.id} has {which}, and the policy's `app` has no function for it.",
        'Add it to `app`, or add "*" there for every other item.',
    )
