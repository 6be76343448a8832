"""Filling the HTML templates, and how numbers are written in them."""

from typing import Any

import jinja2
import pandas as pd

from farzi.runtime.console import duration
from farzi.version import VERSION


def in_bytes(count: float) -> str:
    """Write a count of bytes with its unit."""
    if pd.isna(count):
        return ""
    if count < 1000:
        return f"{count:.0f} B"
    return f"{count / 1e3:.0f} kB" if count < 1e6 else f"{count / 1e6:.1f} MB"


def measured(row: Any, metric: str) -> str:
    """Write the mean, with the standard deviation if there were several runs."""
    digits = 3 if metric in ("auc", "cross_entropy") else 2
    spread = row[f"{metric}_spread"]
    return f"{row[metric]:.{digits}f}" + ("" if pd.isna(spread) else f" ± {spread:.{digits}f}")


def _number(value: float | None, style: str) -> str:
    return "" if pd.isna(value) else format(value, style)


def render(template: str, **values: Any) -> str:
    """Fill a template. All values are escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("farzi.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(bytes=in_bytes, duration=duration, measured=measured, number=_number)
    return environment.get_template(template).render(version=VERSION, **values)
