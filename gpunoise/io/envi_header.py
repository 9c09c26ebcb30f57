"""The text of an ENVI header. Fields keep their spelling, which no library's writer would."""

import re
from dataclasses import dataclass
from pathlib import Path

# The possessive ++ and *+ never step back, so no run of spaces is searched twice.
_FIELD = re.compile(
    r"""^(?P<key>[^=\n{}]++)=
    (?P<value> \s*+\{ .*? (?:\}[ \t]*+(?=;|$)|\Z) | [^\n]* )""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_COMMENT = re.compile(r"^[ \t]*+;.*\n?", re.MULTILINE)
_SWALLOWED = re.compile(
    r"\n[ \t]*+(wavelength|fwhm|bbl|band names|map info|data \w++ values)\s*+=\s*+\{"
)
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Header:
    fields: dict[str, str]
    """Keys are in lower case. Values have their braces, if they had any."""
    comments: tuple[str, ...] = ()

    @classmethod
    def load(cls, path: Path) -> "Header":
        # Bytes of another encoding pass through unharmed.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            text = stream.read(_MOST_BYTES).replace("\N{NO-BREAK SPACE}", " ")
        comments = tuple(comment.strip() for comment in _COMMENT.findall(text))
        text = _COMMENT.sub("", text).lstrip()
        if text[:4].upper() != "ENVI":
            raise ValueError(
                f'{path} is not an ENVI header: it must be UTF-8 text that begins with "ENVI".'
            )
        fields = {}
        for match in _FIELD.finditer(text):
            key, value = " ".join(match["key"].lower().split()), match["value"].strip()
            if value.startswith("{") and (not value.endswith("}") or _SWALLOWED.search(value)):
                raise ValueError(
                    f"{path} never closes the braces of {key!r}. Mend it, or copy it again."
                )
            fields[key] = value
        return cls(fields, comments)

    @property
    def describes_tiff(self) -> bool:
        """ENVI puts such a header beside a TIFF, for its wavelengths."""
        return "tif" in self.fields.get("file type", "").lower()

    def save(self, path: Path) -> None:
        lines = [f"{key} = {value}".rstrip() for key, value in self.fields.items()]
        text = "\n".join(["ENVI", *self.comments, *lines, ""])
        path.write_text(text, encoding="utf-8", errors="surrogateescape", newline="\n")


def safe_key(key: str) -> str:
    return " ".join(re.sub(r"[={};]", "_", key).lower().split()) or "_"


def safe_value(text: str, braces: bool = False) -> str:
    """`text` in a form that can neither end its field early nor begin another."""
    text = "\n".join(text.strip().splitlines())
    if text.startswith("{") and text.endswith("}"):
        text, braces = text[1:-1], True
    text = re.sub(r"\n[ \t]*;", " ;", text.replace("{", "(").replace("}", ")"))
    return f"{{{text}}}" if braces or "\n" in text else text


def safe_list(entries: tuple[str, ...]) -> str:
    """Six to a line, since GDAL refuses very long lines."""
    safe = [" ".join(entry.replace(",", ";").split()).lstrip(";") for entry in entries]
    lines = (", ".join(safe[first : first + 6]) for first in range(0, len(safe), 6))
    return safe_value("{" + ",\n ".join(lines) + "}")
