"""Offline HTML pages: the frame, colours and helpers that all of them share.

Data travels as JSON, and scripts put it on the page as text nodes only. The page's policy lets nothing
load, and no other script run.
"""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2

from disttest.core.text import one_line

ASSETS = Path(__file__).parent


def render_page(
    template: Path,
    *,
    title: str,
    scripts: Sequence[Path] = (),
    styles: Sequence[Path] = (),
    data: object = None,
    **context: object,
) -> Iterator[str]:
    """`template` extends `base.html`. Its scripts follow `base.js`, which gives them `data`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, ASSETS]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(line=one_line, number="{:,}".format)
    environment.tests["address"] = lambda text: str(text).startswith(("https://", "http://"))
    script = "\n".join(path.read_text(encoding="utf-8") for path in (ASSETS / "base.js", *scripts))
    return environment.get_template(template.name).generate(
        title=title,
        # Without a `<`, nothing in it can end the script element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        style="\n".join(path.read_text(encoding="utf-8") for path in (ASSETS / "style.css", *styles)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )
