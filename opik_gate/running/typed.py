"""Giving logged JSON its annotated type back."""

from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from opik_gate.text.chat import as_text

# JSON already is these. LangChain takes its messages as dicts.
_AS_THEY_ARE = ("builtins", "typing", "types", "collections.abc", "inspect", "langchain_core")


def as_annotated(value: Any, annotation: Any, as_text_too: bool = False) -> Any:
    """It raises ValidationError if the value does not fit a class that the annotation names."""
    if annotation is str and as_text_too:
        return as_text(value)
    if annotation in (int, float, bool) and isinstance(value, str):  # a cell of a CSV file
        with suppress(ValidationError):
            return TypeAdapter(annotation).validate_python(value)
    if not _names_a_class(annotation):
        return value
    try:
        adapter = TypeAdapter(annotation)
        with suppress(ValidationError):
            return adapter.validate_python(value)
        return adapter.validate_json(as_text(value))
    except PydanticUserError:  # a class that data cannot be made into
        return value


def _names_a_class(annotation: Any) -> bool:
    if origin := get_origin(annotation):
        parts = get_args(annotation)[: 1 if origin is Annotated else None]
        return origin is not Literal and any(map(_names_a_class, (origin, *parts)))
    if annotation in (tuple, set, frozenset):
        return True
    if not isinstance(annotation, type) or hasattr(annotation, "__total__"):  # a TypedDict
        return False
    module = annotation.__module__
    return not any(module == one or module.startswith(f"{one}.") for one in _AS_THEY_ARE)
