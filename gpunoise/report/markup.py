"""HTML in which every piece of text is escaped, unless this module has made it."""

import html
from collections.abc import Iterable

from gpunoise.io.metadata import as_unicode


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, *content: str | Iterable[str], **attributes: str) -> Markup:
    pieces = [p for part in content for p in ([part] if isinstance(part, str) else part)]
    inside = "".join(p if isinstance(p, Markup) else _escaped(p) for p in pieces)
    given = "".join(f' {key.rstrip("_")}="{_escaped(text)}"' for key, text in attributes.items())
    return Markup(f"<{name}{given}>" + ("" if name == "img" else f"{inside}</{name}>") + "\n")


def _escaped(text: str) -> str:
    return html.escape(as_unicode(text))


def table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> Markup:
    lines = [tag("tr", (tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", (tag("th", head) for head in heads)) if heads else "", lines)
