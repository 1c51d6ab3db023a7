import pytest

from rba.report import canvas
from rba.report.summaries import render_report
from tests.rba.report.pages import Parsed


@pytest.fixture
def words(monkeypatch):
    """Renders a summary without drawing its plots, which takes most of the time."""
    monkeypatch.setattr(canvas, "inline_svg", lambda panel, name: "<svg></svg>")
    return lambda result, **options: Parsed(render_report(result, **options))
