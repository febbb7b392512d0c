"""A row's key as a part of an address. A browser would take a cluster named "." or ".." for a step in the path."""

from django.urls.converters import PathConverter

# The admin has escaped each underscore of a key by now, so these stand for no other name.
_ESCAPED = {".": "_2E", "..": "_2E_2E"}
_UNESCAPED = {escaped: name for name, escaped in _ESCAPED.items()}


class RowKeyConverter(PathConverter):
    def to_python(self, value: str) -> str:
        return _UNESCAPED.get(value, value)

    def to_url(self, value: object) -> str:
        return _ESCAPED.get(str(value), str(value))
