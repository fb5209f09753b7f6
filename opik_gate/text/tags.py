"""Tags, as people and importers write them."""

import msgspec


def parse_tags(value: object) -> frozenset[str]:
    """Read a list, one string, a comma-separated string or JSON text."""
    if isinstance(value, list | tuple):
        return frozenset().union(*map(parse_tags, value))
    if value is None or isinstance(value, dict):
        return frozenset()
    text = str(value).strip()
    if text.startswith(("[", '"')):
        try:
            return parse_tags(msgspec.json.decode(text))
        except (ValueError, RecursionError):
            pass  # A CSV export of a Python list, ['a', 'b'], is not JSON; it splits on commas.
    parts = (part.strip().strip("[]'\"").strip() for part in text.split(","))
    return frozenset(part.casefold() for part in parts if part)
