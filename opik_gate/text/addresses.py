"""What people paste to name something: an id, or the address of a page in Opik."""

import re
from urllib.parse import parse_qs
from uuid import UUID

from msgspec import Struct

_UUID = re.compile(r"\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b", re.I | re.A)
_WRAPPING = " \t\r\n\u00a0<>\"'`"


class Address(Struct, frozen=True, kw_only=True):
    """What the page shows."""

    project_id: str | None
    suite_id: str | None
    run_ids: list[str]
    item_id: str | None
    trace_id: str | None
    thread_id: str | None


def as_id(text: str) -> str | None:
    text = _unwrapped(text)
    return str(UUID(text)) if _UUID.fullmatch(text) else None


def as_address(text: str) -> Address | None:
    text = _unwrapped(text).replace("&amp;", "&")
    if not (url := re.fullmatch(r"https?://([^\s?#]*)(?:\?([^\s#]*))?(?:#\S*)?", text, re.I)):
        return None
    path, query = url[1].split("/"), parse_qs(url[2] or "")

    def ids(*names: str) -> list[str]:
        """From the query parameters of these names, and from what follows them in the path."""
        texts = [value for name in names for value in query.get(name, ())]
        texts += [path[n + 1] for n, part in enumerate(path[:-1]) if part in names]
        return [str(UUID(found)) for one in texts for found in _UUID.findall(one)]

    def first(*names: str) -> str | None:
        return next(iter(ids(*names)), None)

    # In the path, what follows `experiments` is the suite; in the query, it is the runs.
    of_runs = _UUID.findall(" ".join(query.get("experiments", []) + query.get("experiment_id", [])))
    run_ids = list(dict.fromkeys(str(UUID(found)) for found in of_runs))
    suite_ids = ids("test-suites", "evaluation-suites", "datasets", "dataset_id", "experiments")
    return Address(
        project_id=first("projects"),
        suite_id=next((id_ for id_ in suite_ids if id_ not in run_ids), None),
        run_ids=run_ids,
        item_id=first("row"),
        trace_id=first("trace", "trace_id", "traces"),
        thread_id=next(iter(query.get("thread", ())), None),
    )


def suite_id_in(text: str) -> str | None:
    return address.suite_id if (address := as_address(text)) else as_id(text)


def item_id_in(text: str) -> str:
    """An item's id or its source trace's. Anything else comes back, for an error to quote."""
    address = as_address(text)
    return (address and (address.item_id or address.trace_id)) or as_id(text) or text.strip()


def _unwrapped(text: str) -> str:
    return text.replace("\u200b", "").strip(_WRAPPING)
