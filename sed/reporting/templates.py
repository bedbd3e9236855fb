"""Filling in the pages' templates, in which users' text stays text."""

import base64
from typing import Any


def data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: Any) -> str:
    import jinja2  # Pictures alone do not need it, and the light install lacks it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sed", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = data_url
    return environment.get_template(template).render(values)
