"""The table of docs/did-measurements.md on frozen features.

    python -m scripts.studies.did_frozen --pacs TABLE --coco TABLE --coco-images DIR --bar DIR \\
        --tweets TABLE --out DIR

Every data set is optional, and a stopped study goes on where it was.
"""

from __future__ import annotations

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import click

import did
from did.evaluation import worst_kind

NO_GROUPS = ("adjusted", "jtt", "afr", "xrm")
ALL = (*NO_GROUPS, "dfr", "groupdro", "group-adjusted")
PATH = click.Path(exists=True, path_type=Path)

Rows = list[dict[str, str]]


def unbiased(rows: Rows) -> Rows:
    """The balanced splits alone: half of each test cell becomes the training set."""
    seen: Counter[tuple[str, str]] = Counter()
    kept = [dict(row) for row in rows if row["split"] != "train"]
    for row in kept:
        if row["split"] == "test":
            seen[cell := (row["label"], row["attribute"])] += 1
            row["split"] = ("train", "test")[seen[cell] % 2]
    return kept


def style_as_class(rows: Rows) -> Rows:
    return [row | {"label": row["attribute"], "attribute": row["label"]} for row in rows]


def attributes_on_test_only(rows: Rows) -> Rows:
    return [row if row["split"] == "test" else row | {"attribute": ""} for row in rows]


def pacs_tables(table: Path, out: Path) -> dict[str, dict[str, Any]]:
    with table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    variants = {"PACS styles": rows, "Unbiased PACS": unbiased(rows), "Style as class": style_as_class(rows)}
    grids = {name: {"method": ALL} for name in variants}
    variants |= {f"{name}, blind": attributes_on_test_only(each) for name, each in variants.items()}
    out.mkdir(parents=True, exist_ok=True)
    for name, each in variants.items():
        with (out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(each[0]), *(row.values() for row in each)])
    return {
        name: {
            "data": out / f"{name}.csv",
            "images": table.parent,
            **grids.get(name, {"method": ["adjusted"]}),
        }
        for name in variants
    }


@click.command(help=__doc__)
@click.option("--pacs", type=PATH)
@click.option("--coco", type=PATH)
@click.option("--coco-images", type=PATH)
@click.option("--bar", type=PATH)
@click.option("--tweets", type=PATH)
@click.option("--method", "methods", multiple=True, help="Only these, beside erm and balanced.")
@click.option("--out", type=click.Path(path_type=Path), required=True)
def main(
    pacs: Path | None,
    coco: Path | None,
    coco_images: Path | None,
    bar: Path | None,
    tweets: Path | None,
    methods: tuple[str, ...],
    out: Path,
) -> None:
    grids = pacs_tables(pacs, out) if pacs else {}
    grids |= {"COCO sport": {"data": coco, "images": coco_images, "method": ALL}} if coco else {}
    grids |= {"BAR": {"data": bar, "method": NO_GROUPS}} if bar else {}
    grids |= {"Tweets": {"data": tweets, "method": ALL[1:]}} if tweets else {}
    for name, options in grids.items():
        options["method"] = [each for each in options["method"] if each in (methods or ALL)] or ["erm"]
        for row in did.compare(out=out / name, seed=[0, 1, 2], **options)["rows"]:
            kind = worst_kind(row["accuracy"])
            average, worst = row["accuracy"]["average"], row["accuracy"][kind]
            low, high = row["intervals"]["gain_over_erm"][kind]
            print(
                f"{name:22}{row['name']:26}{average['mean']:7.1%} ± {average['deviation']:.1%}"
                f"{worst['mean']:8.1%} ± {worst['deviation']:.1%}  worst over ERM's {low:+.0%} to "
                f"{high:+.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
