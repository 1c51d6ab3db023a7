"""How the gate judges 200 simulated groups of 20: on fair decisions, and on some that it should catch."""

from __future__ import annotations

from collections import Counter

import numpy as np

import rba

TRIALS = 100
SMALL = [20] * 200

SETTINGS: dict[str, tuple[list[int], list[float]]] = {
    "Fair, at 5%": (SMALL, [0.05] * 200),
    "Fair, at 50%": (SMALL, [0.5] * 200),
    "Fair, at 30%, beside two groups of 2,000": ([*SMALL, 2000, 2000], [0.3] * 202),
    "One is shut out, the rest at 50%": (SMALL, [0.0] + [0.5] * 199),
    "Half at 35%, half at 55%": (SMALL, [0.35, 0.55] * 100),
    "All at 35%, beside two groups of 2,000 at 50%": ([*SMALL, 2000, 2000], [0.35] * 200 + [0.5] * 2),
}
"""Each group's size, and its chance of a yes."""


def main() -> None:
    rng = np.random.default_rng(0)
    print("| Decisions | Met | Not checked | Failed |\n|---|--:|--:|--:|")
    for name, (sizes, rates) in SETTINGS.items():
        group, passed = np.repeat(np.arange(len(sizes)), sizes), Counter[bool | None]()
        for _ in range(TRIALS):
            label = np.where(rng.random(len(group)) < np.array(rates)[group], "yes", "no")
            passed[rba.audit(label, group=group, favorable="yes", require={"impact": 0.8}).passed] += 1
        print(f"| {name} | {passed[True]} | {passed[None]} | {passed[False]} |", flush=True)


if __name__ == "__main__":
    main()
