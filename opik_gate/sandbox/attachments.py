"""Files that the SDK takes out of a trace, and that Opik puts back when it is read."""

import re
from base64 import b64encode, urlsafe_b64decode
from typing import Any
from urllib.parse import urlencode

import msgspec

from opik_gate.sandbox.store import Store
from opik_gate.sandbox.web import Json, Request, Routes

route = Routes()
_PLACEHOLDER = re.compile(rb"\[(\w+-attachment-[\w.-]+)\]")


@route("POST attachment/upload-start", writes=True)
def start_upload(store: Store, request: Request) -> Json:
    """As a self-hosted Opik answers: the file goes to the server itself."""
    api = urlsafe_b64decode(request.body["path"]).decode().rstrip("/")
    query = urlencode({"file_name": request.body["file_name"]})
    return {
        "upload_id": "BEMinIO",
        "pre_sign_urls": [f"{api}/v1/private/attachment/upload?{query}"],
    }


@route("PUT attachment/upload", writes=True)
def upload(store: Store, request: Request) -> None:
    store.attachments[request.query["file_name"]] = request.body


def restored(store: Store, value: Any) -> Any:
    """As bare base64, though the SDK took the `data:` prefix out too."""

    def content(found: re.Match[bytes]) -> bytes:
        file = store.attachments.get(found[1].decode())
        return found[0] if file is None else b64encode(file)

    if not store.attachments:
        return value
    return msgspec.json.decode(_PLACEHOLDER.sub(content, msgspec.json.encode(value)))
