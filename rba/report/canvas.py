"""The look of every plot, and the way from panels to SVG in a page or to a file.

matplotlib is imported only when a panel is drawn, so a report that is just printed does not wait for it.
"""

from __future__ import annotations

import html
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core.arrays import Floats
from rba.report.document import Panel, visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Apart for every common kind of colour blindness. Markers differ as well.
INK, GREY, RULE, BAND = "#1c2430", "#5d6877", "#d9dee5", "#dcebf5"
BLUE, RED, AMBER = "#0f68a8", "#c8401a", "#b57d00"

WIDTH = 4.9
FONT = "DejaVu Sans"
_WIDE = 0x2E80

STYLE: dict[Any, Any] = {
    "font.family": [FONT, "sans-serif"],
    "font.size": 10,
    "text.parse_math": False,
    "text.color": INK,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.labelcolor": GREY,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.titley": 1.02,
    "axes.prop_cycle": f"cycler(color={[BLUE, AMBER, RED, INK, GREY, '#7db3da']})",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handletextpad": 0.3,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.4,
}


def tip_link(number: int) -> str:
    """The link by which a dot gets the panel's tooltip of that number."""
    return f"tip:{number}"


def inline_svg(panel: Panel, name: str) -> str:
    """The panel as an element of a page, in which `name` is unique."""
    buffer = io.StringIO()
    with _style(name):
        _figure([panel]).savefig(buffer, format="svg", dpi=200, metadata=_NO_METADATA)
    svg = buffer.getvalue()
    box = re.search(r'viewBox="[^"]*"', svg)
    assert box is not None
    body = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index(">", box.end()) + 1 :])
    body = re.sub(r"<style.*?</style>", "", body, count=1, flags=re.DOTALL)
    body = _with_tips(body, panel.tips)
    return f'<svg {box[0]} role="img" aria-label="{html.escape(visible(panel.alt))}">{body}'


def save(panels: Sequence[Panel], path: Path) -> None:
    """The panels, two to a row, as a PNG or SVG file."""
    with _style(path.stem):
        figure = _figure(panels)
        for axes in figure.axes:
            for dots in axes.collections:
                dots.set_urls([None])
        if path.suffix == ".svg":
            figure.savefig(path, dpi=200, metadata=_NO_METADATA)
        else:
            _find_fonts(figure)
            figure.savefig(path, dpi=160, metadata={"Software": None})


def short(name: str, limit: int = 24) -> str:
    """The name within `limit` letters. It keeps its end, where related names tend to differ."""
    name = visible(name)
    if max(map(ord, name), default=0) >= _WIDE:
        limit = limit * 3 // 5
    tail = limit // 3
    return name if len(name) <= limit else f"{name[: limit - tail - 1]}…{name[-tail:]}"


def inches(text: str, size: float = 9) -> float:
    """About how wide a text is. East Asian letters are square."""
    ems = sum(1.0 if ord(c) >= _WIDE else 0.72 if c.isupper() else 0.56 for c in text)
    return ems * size / 72


def as_percent(axis: Any, decimals: int | None = 0) -> None:
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(1, decimals=decimals))


def legend_below(axes: Axes, columns: int) -> None:
    """A legend centred at the foot of the panel, which must leave room for it."""
    assert axes.figure is not None
    axes.figure.legend(
        *axes.get_legend_handles_labels(), loc="lower center", ncols=columns, borderaxespad=0.2
    )


_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@contextmanager
def _style(salt: str) -> Iterator[None]:
    import matplotlib

    # From matplotlib's own defaults: the caller's settings neither change nor show.
    defaults: dict[Any, Any] = {
        key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"
    }
    with matplotlib.rc_context({**defaults, **STYLE, "svg.hashsalt": salt}), warnings.catch_warnings():
        # In SVG the viewer's fonts draw the text.
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        yield


def _figure(panels: Sequence[Panel]) -> Figure:
    from matplotlib.figure import Figure

    columns = min(len(panels), 2)
    rows, height = -(-len(panels) // columns), max(panel.height for panel in panels)
    figure = Figure(figsize=(WIDTH * columns, height * rows))
    grid = figure.add_gridspec(rows, columns, wspace=0, hspace=0)
    for number, panel in enumerate(panels):
        left, bottom, right, top = panel.margins
        box = left / WIDTH, bottom / height, 1 - (left + right) / WIDTH, 1 - (bottom + top) / height
        panel.draw(figure.add_subfigure(grid[divmod(number, columns)]).add_axes(box))
    return figure


def _with_tips(svg: str, tips: Sequence[str]) -> str:
    def titled(link: re.Match[str]) -> str:
        return f'<g class="dot"><title>{html.escape(visible(tips[int(link[1])]))}</title>{link[2]}</g>'

    return re.sub(r'<a xlink:href="tip:(\d+)"[^>]*>(.*?)</a>', titled, svg, flags=re.DOTALL)


def _find_fonts(figure: Figure) -> None:
    """Add installed fonts for the letters that matplotlib's own lacks."""
    from matplotlib import font_manager
    from matplotlib.text import Text

    texts = figure.findobj(Text)
    missing = {ord(letter) for text in texts for letter in text.get_text() if not letter.isascii()}
    families = [FONT]
    missing -= font_manager.get_font(font_manager.findfont(FONT)).get_charmap().keys()
    for font in sorted(
        font_manager.fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name)
    ):
        if not missing:
            break
        if (font.weight, font.style) != (400, "normal") or font.name.startswith(("Last Resort", "STIX")):
            continue
        try:
            letters = missing & font_manager.get_font(font.fname).get_charmap().keys()
        except (OSError, RuntimeError):  # Uninstalled since matplotlib listed it.
            continue
        if letters:
            families.append(font.name)
            missing -= letters
    for text in texts:
        text.set_fontfamily(families)


_NAME_SIZE = 8.5
_NO_ROOM = 1.0
"""The cost of leaving a dot unnamed, in the units of a leader line's length."""

Name = tuple[str, float, float]
Place = tuple[Name, Floats, Floats, str]

_ANGLE = np.tile(np.linspace(0, 2 * np.pi, 24, endpoint=False), 7)
_REACH = np.repeat([0.03, 0.055, 0.09, 0.13, 0.18, 0.24, 0.32], 24)
_HEADING = np.column_stack([np.cos(_ANGLE), np.sin(_ANGLE)])
_LEANING = np.where(abs(_HEADING) > 0.2, np.sign(_HEADING), 0)


def name_dots(axes: Axes, names: Sequence[Name], dots: Floats, side: float) -> None:
    """Place each (name, x, y) among `dots[N, 2]`, on axes that show 0 to 1 over `side` inches each way.

    adjustText does not do here: it prints names over each other at the edges, where the worst labels lie.
    """
    diagonal = np.repeat(np.linspace(0, 1, 30)[:, None], 2, axis=1)
    obstacles = np.vstack([np.unique((dots * 50).round(), axis=0) / 50, diagonal])
    # Greedy placement depends on the order, so try a few.
    orders = [
        names,
        *(sorted(names, key=lambda n: a * n[1] + b * n[2]) for a, b in ((1, 0), (-1, 0), (0, -1))),
    ]
    _, places = min((_arrange(order, obstacles, side) for order in orders), key=lambda found: found[0])
    for (name, x, y), anchor, centre, align in places:
        axes.plot([x, anchor[0]], [y, anchor[1]], color=GREY, linewidth=0.5, zorder=2)
        axes.text(anchor[0], centre[1], name, size=_NAME_SIZE, ha=align, va="center", zorder=5)


def _arrange(names: Sequence[Name], obstacles: Floats, side: float) -> tuple[float, list[Place]]:
    along = np.linspace(0.2, 1, 16)[:, None, None]
    boxes: list[tuple[Floats, Floats]] = []
    total, places = 0.0, []
    for name in names:
        dot, half = (
            np.array(name[1:]),
            np.array([inches(name[0], _NAME_SIZE), 1.3 * _NAME_SIZE / 72]) / side / 2,
        )
        anchors = dot + _HEADING * _REACH[:, None]
        centres, lines = anchors + _LEANING * half, dot + along * (anchors - dot)
        covered = (abs(obstacles[None] - centres[:, None]) < half + 0.015).all(axis=2).sum(axis=1)
        cost = _REACH + 0.1 * np.minimum(covered, 6)
        cost += _NO_ROOM * ((centres - half < -0.01) | (centres + half > 1.05)).any(axis=1)
        for centre, size in boxes:
            cost += _NO_ROOM * (abs(centres - centre) < half + size).all(axis=1)
            cost += _NO_ROOM * (abs(lines - centre) < size).all(axis=2).any(axis=0)
        best = cost.argmin()
        total += min(cost[best], _NO_ROOM)
        if cost[best] < _NO_ROOM:
            boxes.append((centres[best], half))
            obstacles = np.vstack([obstacles, lines[:, best]])
            places.append(
                (name, anchors[best], centres[best], ("right", "center", "left")[int(_LEANING[best, 0]) + 1])
            )
    return total, places
