"""A document as report.html: one file that loads nothing."""

from __future__ import annotations

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from rba.report import canvas
from rba.report.document import Document, Figure, visible

MOST_ROWS = 5000
"""Past this a table keeps its first rows, and says so. Browsers slow down on more."""

OPEN_CAUTIONS = 3

_OPTION = re.compile(r"(?<!\S)--[a-z][a-z-]{1,20}\b( [a-z]{1,12}=[\d.]{0,6}\d| keep\b| reweighted\b)?")


def render_page(document: Document, footer: str) -> str:
    style, script = (
        files("rba.report").joinpath(f"templates/page.{end}").read_text("utf-8") for end in ("css", "js")
    )
    # The page's policy lets this one script run, and nothing load.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _template().render(
        document=document, footer=footer, style=Markup(style), script=Markup(script), digest=digest
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("rba.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(kind=lambda block: type(block).__name__, prose=_prose, typeset=_typeset)
    environment.globals.update(MOST_ROWS=MOST_ROWS, OPEN_CAUTIONS=OPEN_CAUTIONS, drawn=_drawn, zip=zip)
    return environment.get_template("page.html")


def _shown(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(text: str) -> Markup:
    """Options as code, which is not broken at its hyphens."""
    return Markup(_OPTION.sub(r"<code>\g<0></code>", str(escape(visible(text)))))


def _typeset(figure: str) -> str:
    """With a printer's arrow, minus and dash."""
    signed = re.sub(r"(?<![\w%])-(?=\d)", "\N{MINUS SIGN}", figure.replace("->", "→"))
    return re.sub(r"(?<=\d)-(?=\d)|^-$", "\N{EN DASH}", signed)


def _drawn(figure: Figure) -> list[Markup]:
    return [Markup(canvas.inline_svg(panel, f"{figure.name}-{n}")) for n, panel in enumerate(figure.panels())]
