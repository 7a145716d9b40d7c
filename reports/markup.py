"""HTML and SVG elements whose text is always escaped. It needs no template library, so a plain install has it."""

from html import escape

from gradconform.reports.text import printable


class Markup(str):
    """Text that is markup already."""


def tag(name: str, *children: str | None, **attributes: str | float) -> Markup:
    """An element. Empty children are left out, and `class_` or `text_anchor` name `class` or `text-anchor`."""
    written = "".join(f' {key.strip("_").replace("_", "-")}="{_value(value)}"' for key, value in attributes.items())
    content = "".join(child if isinstance(child, Markup) else _value(child) for child in children if child)
    return Markup(f"<{name}{written}>{content}</{name}>")


def _value(value: str | float) -> str:
    return escape(printable(value)) if isinstance(value, str) else f"{value:.4g}"
