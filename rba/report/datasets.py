"""Reports on a data set, with no model: its own bias, its balancing, and what its texts mention."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core.json_values import Json
from rba.core.words import listed, percent, plural, points
from rba.report.canvas import BLUE, GREY, INK, RED, WIDTH, as_percent, inches, legend_below, short
from rba.report.document import (
    NOTHING,
    Cell,
    Definitions,
    Document,
    Figure,
    Line,
    Panel,
    Points,
    ReportTable,
    Section,
    Tone,
    figure,
    figures,
    joined,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COLUMNS = 4
"""With more values of the target, a row shows only the one that it leans to."""

MOST_SHOWN = 20
THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_CANNOT_BALANCE = ("group_missing", "too_few")


def bias_document(bias: Json) -> Document:
    """What `rba bias` reports: the attribute, and of several each one alone too."""
    words, alone = bias["verdict"], list(bias["attributes"].values())
    tone: Tone = "outside" if bias["prevalence"] else "inconclusive" if bias["warnings"] else "within"
    meaning = (
        f"A value's magnitude is how far knowing it moves the distribution of {bias['target']}, in "
        f"{bias['unit']}. It is called biased above {bias['threshold']:g}."
    )
    shortcut = (
        "A model can learn this tie as a shortcut: rba balance removes it from the data, and rba audit shows "
        "whether a model adds to it."
    )
    return Document(
        title=f"How much {bias['attribute']} gives away about {bias['target']}",
        headline=Line(words["headline"], tone),
        findings=[
            Line(joined(words["coverage"], words["meaning"])),
            *(Line(f"By {each['attribute']} alone: {each['verdict']['headline']}") for each in alone),
        ],
        sections=[
            Section(
                "alone",
                "Each column alone",
                [_values(each, f"values-{n}") for n, each in enumerate(alone, 1)],
                spare=True,
            ),
            Section("result", "Every value", [_values(bias, "values", meaning), *_bias_figures(bias)]),
        ],
        cautions=[warning["message"] for each in (bias, *alone) for warning in each["warnings"]],
        next_step=shortcut if bias["prevalence"] else "",
        details=partial(_bias_details, bias),
    )


def _values(bias: Json, id: str, caption: str = "") -> ReportTable:
    entries, joint = bias["values"], bias["joint"]
    if len(entries) > 2 * MOST_COLUMNS:
        # The values that add most to the prevalence come first.
        entries = sorted(entries, key=lambda entry: (not entry["biased"], -(entry["items"] or 0)))
    columns: Json = {
        "Value": [Cell(entry["value"], note="hidden" if entry.get("hidden") else "") for entry in entries],
        "Result": [
            Cell("biased", "outside") if entry["biased"] and entry["items"] else "" for entry in entries
        ],
    }
    if not any(columns["Result"]):
        del columns["Result"]
    few, overall = len(bias["labels"]) <= MOST_COLUMNS, ""
    if not few:
        columns["Leans to"] = [entry["label"] or "" if entry["items"] else "" for entry in entries]
    names = len(columns)
    columns["Items"] = figures(entries, "items", ",.0f")
    if few:
        for label in bias["labels"]:
            shares = (entry["items"] and joint[entry["value"]][label] / entry["items"] for entry in entries)
            columns[f"Rate of '{label}'"] = [figure(share, ".1%") for share in shares]
        if caption and not any(entry.get("hidden") for entry in entries):
            totals = {label: math.fsum(cells[label] for cells in joint.values()) for label in bias["labels"]}
            rates = [f"{count / bias['items']:.1%} for '{label}'" for label, count in totals.items()]
            overall = f"Over all {plural(bias['items'], 'item')}, the rate is {', '.join(rates)}."
    else:
        columns["Its rate here"] = figures(entries, "target_given_attribute", ".1%")
        columns["Its rate overall"] = figures(entries, "target_share", ".1%")
    columns["Magnitude"] = [
        "infinite" if entry["magnitude"] is None and entry["items"] else figure(entry["magnitude"], ".4f")
        for entry in entries
    ]
    title = f"{bias['target']} by {bias['attribute']}"
    return ReportTable(id, columns, title, joined(overall, caption), names, noun="values")


def _bias_figures(bias: Json) -> Iterator[Figure]:
    values = [value for value in bias["values"] if not value.get("hidden")]
    if not values:
        return
    shown = bias | {
        "values": values,
        "joint": {value["value"]: bias["joint"][value["value"]] for value in values},
    }
    caption = (
        "The first map sums to 100% as a whole, and the second along each line. With no bias, all "
        "lines of the second would look alike."
    )
    yield Figure("joint", partial(heat_maps, shown), caption)
    caption = f"How far knowing a value moves the odds of {bias['target']}. At 0 it tells nothing."
    yield Figure("magnitude", lambda: [magnitudes(shown)], caption)
    # Each step of the curve is one value's magnitude and share.
    if len(values) == len(bias["values"]):
        caption = "The threshold is a choice. This curve shows what any other would give."
        yield Figure("prevalence", lambda: [prevalence(bias)], caption)


def _bias_details(bias: Json) -> Iterator[Section]:
    thresholds = sorted({*THRESHOLDS, bias["threshold"]})
    steps = [
        next(step for step in reversed(bias["curve"]) if step["threshold"] <= each) for each in thresholds
    ]
    columns = {
        "Threshold": [f"{each:g}" for each in thresholds],
        "Prevalence": figures(steps, "prevalence", ".1%"),
    }
    kinds = {kind: percent(share) for kind, share in bias["alignment"].items()}
    told = joined(
        f"At {bias['threshold']:g}, {kinds['aligned']} of the items follow their value's lean (aligned), "
        f"{kinds['conflicting']} go against it (conflicting), and {kinds['neutral']} have a value that is "
        "not biased (neutral).",
        f"The uncertainty (entropy) of {bias['target']} is {bias['entropy']:.3f} {bias['unit']}, and knowing "
        f"{bias['attribute']} leaves {bias['conditional_entropy']:.3f}.",
        f"Magnitudes add {bias['smoothing']:g} to each cell." if bias["smoothing"] else "",
    )
    if not any(value.get("hidden") for value in bias["values"]):
        yield Section("widespread", "How widespread it is", [ReportTable("prevalence", columns), Line(told)])
    terms = {
        "Magnitude": f"The KL divergence between the distribution of {bias['target']} over all items and "
        "that over one value's items. It is infinite when some label never occurs with the value.",
        "Prevalence": "The share of items whose value is biased, which means that its magnitude is above "
        "the threshold.",
        "What this cannot tell": "A tie between two columns shows neither a cause nor whether the data is "
        "fair. The values are those that the data records, and small counts are mostly noise.",
    }
    yield Section("terms", "Terms", [Definitions(list(terms.items()))], page_only=True)


def balance_document(balance: Json) -> Document:
    """What `rba balance` reports."""
    before, after, items = balance["before"], balance["after"], plural(balance["items"], "item")
    next_step = (
        "Train on the result, then measure the model with rba compare: balanced labels do not make a "
        "balanced model."
    )
    if balance["faults"]:
        why = (
            "no subset balances all labels at once"
            if balance["status"] == "infeasible"
            else "no balance was found"
        )
        headline = Line(f"Not balanced: {listed(balance['faults'])}, as {why}.", "outside")
        next_step = "Try a wider --margin or a higher --min-count."
    elif balance["reweighted"]:
        headline = Line(
            f"Weighted {items}, worth {balance['effective_items']:,.0f} of equal weight.", "within"
        )
    else:
        kept = f"Kept {balance['kept']:,} of {items} ({percent(balance['kept'] / balance['items'])})."
        headline = Line(f"{kept} No balanced subset has more than {balance['kept_bound']:,}.", "within")
    outside = (
        f"Of {plural(before['constrained'], 'checked label')}, {before['violations']:,} had a group's share "
        f"over {points(balance['margin'])} from the target, and now {after['violations']:,} "
        f"{'does' if after['violations'] == 1 else 'do'}."
    )
    reasons: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for entry in balance["unchecked"]:
        reasons[entry["code"] in _CANNOT_BALANCE, entry["reason"]].append(entry["label"])
    left_out = [
        Points(
            [f"{listed(labels, 8)}: {why}" for (cannot, why), labels in reasons.items() if cannot is wanted],
            title,
        )
        for wanted, title in ((True, "Cannot be balanced"), (False, "Not checked"))
    ]
    return Document(
        title="Balanced data",
        headline=headline,
        findings=[Line(outside)],
        sections=[Section("result", "Result", [_most_changed(balance), *left_out])],
        cautions=balance["warnings"],
        next_step=next_step,
    )


def _most_changed(balance: Json) -> ReportTable:
    """Each label at the group that gave up the most of it, those that gave up the most first."""
    rows = []
    for entry in balance["labels"]:
        if entry["checked"]:
            old, new = (sum(entry[when].values()) for when in ("before", "after"))
            shares = {g: (n / old, entry["after"][g] / new if new else 0) for g, n in entry["before"].items()}
            group = max(shares, key=lambda g: shares[g][0] - shares[g][1])
            rows.append((entry["label"], group, *shares[group], old, new))
    rows.sort(key=lambda row: row[3] - row[2])
    columns = {
        "Label": [row[0] for row in rows],
        "Group": [row[1] for row in rows],
        "Its share": [f"{percent(row[2])} -> {percent(row[3])}" for row in rows],
        "Weight" if balance["reweighted"] else "Items": [f"{row[4]:,.0f} -> {row[5]:,.0f}" for row in rows],
    }
    return ReportTable(
        "labels", columns, "The labels that changed most, before and after", names=2, noun="labels"
    )


def mentions_document(found: Json) -> Document:
    """What `rba mentions` reports."""
    pooled = f" from {plural(found['texts'], 'text')}" if found["texts"] != found["items"] else ""
    sizes = listed([f"{items:,} {group}" for group, items in found["groups"].items()], 8)
    labels = sorted((entry for entry in found["labels"] if entry["items"]), key=lambda entry: -entry["items"])
    grouped = [sum(entry["groups"].values()) for entry in labels]
    columns = {
        "Label": [entry["label"] for entry in labels],
        "Items": figures(labels, "items", ","),
        "With a group": [f"{items:,}" for items in grouped],
    }
    for group in found["groups"]:
        shares = zip((entry["groups"][group] for entry in labels), grouped, strict=True)
        columns[f"Share of {group}"] = [percent(part / whole) if whole else NOTHING for part, whole in shares]
    counted = f"{plural(found['items'], 'item')}{pooled}: {sizes}, and {found['ungrouped']:,} without a group"
    unclear = (
        f"Of these, {found['several_groups']:,} name several groups, and {found['unlabelled']:,} "
        "name no label."
    )
    return Document(
        title="Mentions of groups and labels",
        headline=Line(f"Read {counted}."),
        findings=[Line(unclear)],
        sections=[
            Section(
                "result",
                "Result",
                [ReportTable("labels", columns, optional=list(columns)[4:], noun="labels")],
            )
        ],
        cautions=found["warnings"],
    )


def heat_maps(bias: Json) -> list[Panel]:
    """Each cell's share of all items, and of its attribute value's items. Long axes keep their largest."""
    values, labels = list(bias["joint"]), bias["labels"]
    table = np.array([[bias["joint"][value][label] for label in labels] for value in values], float)
    rows, columns = (np.sort(np.argsort(-table.sum(axis=a), kind="stable")[:MOST_SHOWN]) for a in (1, 0))
    sizes = table.sum(axis=1, keepdims=True)
    row_names, column_names = [short(values[r], 26) for r in rows], [short(labels[c], 18) for c in columns]
    left = min(max(map(inches, row_names)) + 0.45, 2.3)
    cell_width = (WIDTH - left - 0.15) / len(columns)
    upright = max(map(inches, column_names)) < cell_width
    bottom = 0.55 if upright else 0.45 + max(map(inches, column_names))
    height = bottom + 0.4 + max(0.27 * len(rows), 1.3)

    def axis_name(name: str, shown: int, total: int) -> str:
        return short(name, 30) + (f" (largest {shown} of {total:,})" if shown < total else "")

    def panel(title: str, shares: Any) -> Panel:
        shown = shares[np.ix_(rows, columns)]

        def draw(axes: Axes) -> None:
            from matplotlib.colors import LinearSegmentedColormap

            blues = LinearSegmentedColormap.from_list("blues", ["#f3f8fc", "#7db3da", "#0b4f80"])
            axes.pcolormesh(shown, cmap=blues, vmin=0, vmax=shown.max(), edgecolors="white", linewidth=0.6)
            for (r, c), share in np.ndenumerate(shown) if cell_width > 0.33 else ():
                colour = "white" if share > 0.62 * shown.max() else INK
                text = percent(share) if cell_width > 0.5 or not 0 < share < 0.01 else "<1%"
                axes.text(c + 0.5, r + 0.5, text, ha="center", va="center", size=8, color=colour)
            axes.set_yticks(np.arange(len(rows)) + 0.5, row_names, color=INK)
            axes.set_xticks(np.arange(len(columns)) + 0.5, column_names, color=INK)
            if not upright:
                for name in axes.get_xticklabels():
                    name.set(rotation=90, ha="right", va="center", rotation_mode="anchor")
            axes.set_xlabel(axis_name(bias["target"], len(columns), len(labels)))
            axes.set_ylabel(axis_name(bias["attribute"], len(rows), len(values)))
            axes.set_title(
                title if cell_width > 0.33 else f"{title} (darkest {percent(shown.max())})",
                y=1,
                pad=8,
                x=(0.1 - left) / (WIDTH - left - 0.15),
            )
            axes.invert_yaxis()
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)

        return Panel(
            draw, f"{title}, by {bias['attribute']} and {bias['target']}", height, (left, bottom, 0.15, 0.4)
        )

    return [
        panel("Share of all items", table / table.sum()),
        panel("Share of each value's items", table / np.where(sizes > 0, sizes, 1)),
    ]


def magnitudes(bias: Json) -> Panel:
    ranked = sorted(
        bias["values"], key=lambda v: (-(np.inf if v["magnitude"] is None else v["magnitude"]), -v["share"])
    )
    values = ranked[:MOST_SHOWN]
    names = [short(value["value"], 26) for value in values]
    longest = max([bias["threshold"], *(value["magnitude"] or 0 for value in values)]) or 1.0
    title = "Magnitude" if len(ranked) == len(values) else f"Magnitude: top {len(values)} of {len(ranked):,}"

    def draw(axes: Axes) -> None:
        for y, value in enumerate(values):
            infinite = value["magnitude"] is None
            length = 1.1 * longest if infinite else value["magnitude"]
            colour = RED if value["biased"] else BLUE
            axes.barh(
                y,
                length,
                0.66,
                color="white" if infinite else colour,
                edgecolor=colour,
                hatch="////" if infinite else None,
            )
            axes.text(
                length + 0.02 * longest,
                y,
                "∞" if infinite else f"{length:.3f}",
                va="center",
                size=8.5,
                zorder=4,
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5},
            )
        axes.axvline(
            bias["threshold"],
            color=INK,
            linewidth=1,
            linestyle="--",
            label=f"Threshold {bias['threshold']:g}",
        )
        axes.set_yticks(range(len(values)), names, color=INK)
        axes.set(
            xlim=(0, 1.25 * longest),
            ylim=(len(values) - 0.4, -0.6),
            title=title,
            xlabel=bias["unit"].capitalize(),
        )
        axes.locator_params(axis="x", nbins=5)
        axes.tick_params(axis="y", length=0)
        legend_below(axes, 1)

    left = min(max(map(inches, names)) + 0.25, 2.2)
    return Panel(
        draw,
        "The magnitude of each attribute value",
        max(1.3 + 0.24 * len(values), 3.2),
        (left, 0.8, 0.2, 0.4),
    )


def prevalence(bias: Json) -> Panel:
    thresholds = [point["threshold"] for point in bias["curve"]]
    shares = [point["prevalence"] for point in bias["curve"]]
    end = 1.15 * max(thresholds[-1], bias["threshold"]) or 1.0

    def draw(axes: Axes) -> None:
        axes.step([*thresholds, end], [*shares, shares[-1]], where="post", color=BLUE)
        chosen = f"{percent(bias['prevalence'])} at threshold {bias['threshold']:g}"
        axes.axvline(bias["threshold"], color=GREY, linewidth=0.8, linestyle="--")
        axes.plot(bias["threshold"], bias["prevalence"], "o", color=RED, clip_on=False, label=chosen)
        axes.set(
            xlim=(0, end), ylim=(-0.03, 1.03), title="Prevalence", xlabel=f"Threshold, in {bias['unit']}"
        )
        axes.set_ylabel("Items with a biased value")
        axes.grid(axis="y")
        as_percent(axes.yaxis)
        legend_below(axes, 1)

    return Panel(draw, "Prevalence against the threshold", 3.2, (0.75, 0.8, 0.2, 0.4))
