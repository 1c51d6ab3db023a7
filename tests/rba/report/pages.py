"""Real summaries and their pages, made once for the tests of the report."""

from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rba
from rba.examples import census, income
from rba.report.summaries import document_of, render_report, terminal_report
from rba.report.terminal import render_text

FORMATS = Path(__file__).parents[2] / "formats"

AWKWARD = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "$x^$",
    "料理する",
    "طبخ",
    "_hidden",
    "{{ 7*7 }}",
    "bell\x07\u202e",
    "long" * 40,
]
GROUPS = ["</text><b>", "$女$"]


def simulated(labels, groups=GROUPS, each=30):
    """Scores that exaggerate each label's lean, and the counts that they are held to."""
    rng = np.random.default_rng(0)
    names = [*AWKWARD, *(f"label {n}" for n in range(labels))][:labels]
    shares = rng.dirichlet([4] * len(groups), labels)
    true = np.repeat(np.arange(labels), each)
    scores = rng.gumbel(size=(len(true), labels, len(groups))) + 3 * np.log(shares)
    scores[np.arange(len(true)), true] += 8
    reference = {
        "label": np.repeat(names, len(groups)).tolist(),
        "group": groups * labels,
        "count": (500 * shares).round().astype(int).ravel().tolist(),
    }
    return rba.Choice(scores, labels=names, groups=groups), reference


def label_sets(items=200):
    rng, group = np.random.default_rng(0), np.arange(items) % 2
    scores = rng.normal(size=(items, 3)) + np.outer(group, [1, 0, -1])
    return rba.MultiLabel(scores, labels=["bike", "cup", "dog"], groups=["old", "young"], group_codes=group)


@cache
def summary(name):
    if name == "census":
        return rba.calibrate(census(), holdout=census("test")).to_dict()
    if name == "income":
        return rba.calibrate(income(), require={"impact": 0.8}, holdout=income("test")).to_dict()
    if name == "label sets":
        return rba.calibrate(label_sets(), require={"parity": 0.05}).to_dict()
    return rba.calibrate(*simulated(175, each=20), margin=0.1).to_dict()


@cache
def page(name):
    return render_report(summary(name))


class Parsed(HTMLParser):
    """A page's tags, its visible text, and the rows of its tables by id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.words, self.tables, self._cell = [], [], {}, None
        self.feed(html)
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "table":
            self._table = self.tables.setdefault(dict(attributes).get("id"), [])
        elif tag == "tr":
            self._table.append([])
        if tag in ("td", "th"):
            self._cell = self._table[-1]
            self._cell.append("")

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._cell = None

    def handle_data(self, data):
        if self.tags[-1:] not in (["style"], ["script"]):
            self.words.append(data)
        if self._cell is not None:
            self._cell[-1] += data


def shown(result, **options):
    return render_text(terminal_report(result, **options))


def flat(text):
    return " ".join(text.split())


def drawn(result, name, **options):
    """The axes of each panel of a summary's plot."""
    [figure] = [figure for figure in document_of(result, **options).figures() if figure.name == name]
    found = []
    for panel in figure.panels():
        panel.draw(axes := Figure().add_subplot())
        found.append(axes)
    return found
