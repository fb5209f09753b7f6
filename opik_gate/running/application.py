"""Finding the user's application."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.secrets import redact

_ANY_ENTRYPOINT = "*"


def load_app(app: Any) -> Any:
    """From `module:function`, a map of entrypoints to those, or the application itself."""
    if not app:
        raise Blocked(
            "No application is named.", "Give --app MODULE:FUNCTION, or set `app` in the policy."
        )
    if isinstance(app, Mapping):
        return {entrypoint: load_app(one) for entrypoint, one in app.items()}
    loaded = _imported(app.strip()) if isinstance(app, str) else app
    if inspect.isclass(loaded) or not (callable(loaded) or hasattr(loaded, "invoke")):
        raise Blocked(
            f"'{app}' is neither a function nor an object with `invoke`.",
            "Name the function that answers one input.",
        )
    return loaded


def _imported(name: str) -> Any:
    step = "Name it as MODULE:FUNCTION, such as my_app.bot:answer, from the folder that holds it."
    if not re.fullmatch(r"[\w.]+:[\w.]+", name) or ".py:" in name:
        raise Blocked(f"'{name}' is not MODULE:FUNCTION.", step)
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        cause = redact(f"{type(error).__name__}: {error}")
        if not isinstance(error, ModuleNotFoundError | AttributeError):
            step = f'See where it fails with `python -c "import {name.partition(":")[0]}"`.'
        raise Blocked(f"The application {name} cannot be imported: {cause}.", step) from None


def app_for(app: Any, item: wire.WholeItem) -> Any:
    if not isinstance(app, Mapping):
        return app
    # People type notes after it, and a span's name can hold spaces.
    named = (item.description or "").partition("Entrypoint:")[2].strip()
    fitting = [key for key in app if re.match(rf"{re.escape(key)}(?![\w.-]*\w)", named)]
    if (key := max(fitting, key=len, default=_ANY_ENTRYPOINT)) in app:
        return app[key]
    which = f"the entrypoint '{named.splitlines()[0][:80]}'" if named else "no entrypoint"
    raise Blocked(
        f"Item {item.id} has {which}, and the policy's `app` has no function for it.",
        'Add it to `app`, or add "*" there for every other item.',
    )
