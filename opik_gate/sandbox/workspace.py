"""Health, authentication and projects."""

from opik_gate.sandbox.store import Store
from opik_gate.sandbox.web import Json, Request, Routes, invalid, page, refuse

route = Routes()


@route("GET /api/is-alive/ping")
def ping(store: Store, request: Request) -> Json:
    return {"message": "Healthy Server", "healthy": True}


@route("GET /api/is-alive/ver")
def version(store: Store, request: Request) -> Json:
    return {"version": store.server_version}


@route("POST auth")
def check_access(store: Store, request: Request) -> None:
    return None


@route("GET auth/workspace")
def workspace(store: Store, request: Request) -> Json:
    return {"workspace_name": store.workspace}


@route("GET projects", anonymous=True)
def list_projects(store: Store, request: Request) -> Json:
    return page(request, list(reversed(store.projects.values())))


@route("GET projects/{id}", anonymous=True)
def get_project(store: Store, request: Request, id_: str) -> Json:
    if id_ not in store.projects:
        raise refuse(404, "Project not found")
    return store.projects[id_]


@route("POST projects/retrieve", anonymous=True)
def retrieve_project(store: Store, request: Request) -> Json:
    if project := store.find_project(request.body["name"]):
        return project
    raise invalid(404, "Project not found")


@route("DELETE projects/{id}", writes=True)
def delete_project(store: Store, request: Request, id_: str) -> None:
    store.projects.pop(id_, None)
