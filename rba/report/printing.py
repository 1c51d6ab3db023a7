"""A result that shows its terminal report in `print` and in a notebook."""

from __future__ import annotations

from html import escape
from typing import Any


class Printable:
    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def __rich__(self) -> Any:
        from rba.report.summaries import terminal_report

        return terminal_report(self.to_dict())

    def __str__(self) -> str:
        from rba.report.blocks import render_text

        return render_text(self)

    def _repr_html_(self) -> str:
        return f'<pre style="line-height: 1.3">{escape(str(self))}</pre>'
