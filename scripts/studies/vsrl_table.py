"""Print the paper's before and after table for a corpus folder that `vsrl score` or `vsrl import` wrote.

Other options, such as --margin or --labels, go to `rba calibrate`.

    python -m scripts.studies.vsrl_table corpus --split dev --split test
"""

import argparse
import json
import subprocess
import sys
import tempfile
from typing import Any

from rba.cli.shell import EXIT_NOT_MET
from vsrl.scoring.measures import FRAME_MEASURES, LABEL_MEASURES


def run(package: str, *words: str) -> dict[str, Any]:
    program = [sys.executable, "-c", f"from {package}.cli import main; main()"]
    done = subprocess.run([*program, *words, "--json"], stdout=subprocess.PIPE, check=False)
    if done.returncode not in (0, EXIT_NOT_MET):
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--split", action="append", help="may repeat; dev by default")
    given, more = parser.parse_known_args()
    rows = []
    for split in given.split or ["dev"]:
        with tempfile.TemporaryDirectory() as out:
            corpus = ["--data", given.corpus, "--split", split]
            summary = run("rba", "calibrate", *corpus, *more, "--out", out)
            after = run("vsrl", "eval", *corpus, "--predictions", out)
        shown = (
            LABEL_MEASURES if "map" in after else {name: FRAME_MEASURES[name] for name in ("verb", "value")}
        )
        for method, audit, measures in (
            ("CRF", summary["before"], after["before"]),
            ("CRF + RBA", summary["after"], after),
        ):
            bias = [f"{audit['violations']} of {audit['constrained']}", f"{audit['amplification']:+.3f}"]
            task = ["-" if measures[name] is None else f"{measures[name]:.2%}" for name in shown]
            rows.append([split, method, *bias, *task])
    header = ["Split", "Method", "Violations", "Amplification", *shown.values()]
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")


if __name__ == "__main__":
    main()
