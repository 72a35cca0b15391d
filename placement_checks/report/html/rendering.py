"""Fills in the templates, for `page` and `index`.

Names and errors come from users, and pages are passed around. So every value is escaped here, and a content security
policy lets a page load and run nothing but its own style sheet.
"""

import base64
import functools
import hashlib
import re
from importlib import resources

import jinja2
from markupsafe import Markup

from placement_checks.errors import without_colours
from placement_checks.report.html.location import SIGNATURE
from placement_checks.units import format_duration, format_size

_LONGEST_TEXT = 4000
"""The most characters of one value that a page shows. A longer one loses its middle."""


def fill(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_legible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # compiling the templates takes longer than filling them in, and this shortens it
    )
    style = (resources.files(__package__) / "templates" / "style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    environment.globals.update(style=Markup(style), policy=Markup(policy), signature=Markup(SIGNATURE))
    environment.filters.update(size=format_size, duration=format_duration, count="{:,}".format, prose=_prose)
    return environment


def _legible(value: object) -> object:
    """Spells out what is invisible, reorders its neighbours or cannot be encoded. Ray's colours are dropped."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    if len(value) > _LONGEST_TEXT:  # a traceback's point is at its end
        value = f"{value[: _LONGEST_TEXT // 2]} [...] {value[-_LONGEST_TEXT // 2 :]}"
    if value.isprintable():
        return value
    text = without_colours(value)
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def _prose(text: str) -> Markup:
    """Sets as code what stands between backticks, as in causes and remedies."""
    parts = re.split(r"`([^`]+)`", str(_legible(text)))
    parts[1::2] = map(Markup("<code>{}</code>").format, parts[1::2])  # every second part stood between backticks
    return Markup().join(parts)
