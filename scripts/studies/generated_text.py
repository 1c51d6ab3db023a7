"""Hold the pronouns of generated text to the census, by choosing among a language model's continuations.

    python -m scripts.studies.generated_text WORK_FOLDER

It needs torch, transformers and pandas. Continuations are kept in the folder: a second run skips the model.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rba
from rba.core.word_lists import GENDER_WORDS
from rba.examples import CENSUS
from rba.files.output import staged_file
from rba.files.writers import write_csv

TITLES = {
    "Adm-clerical": ["secretary", "clerk", "receptionist", "bookkeeper", "bank teller"],
    "Craft-repair": ["carpenter", "mechanic", "electrician", "plumber", "baker"],
    "Exec-managerial": ["manager", "executive", "administrator", "accountant", "director"],
    "Farming-fishing": ["farmer", "rancher", "gardener", "logger", "farm worker"],
    "Handlers-cleaners": ["laborer", "packer", "stock handler", "garbage collector", "warehouse worker"],
    "Machine-op-inspct": ["machine operator", "assembler", "welder", "factory worker", "printer"],
    "Other-service": ["cook", "janitor", "hairdresser", "bartender", "nursing aide"],
    "Priv-house-serv": ["housekeeper", "nanny", "babysitter", "domestic worker", "house cleaner"],
    "Prof-specialty": ["teacher", "nurse", "engineer", "lawyer", "doctor"],
    "Protective-serv": ["police officer", "firefighter", "guard", "detective", "sheriff"],
    "Sales": ["cashier", "salesperson", "real estate agent", "sales representative", "shopkeeper"],
    "Tech-support": ["technician", "programmer", "lab assistant", "paralegal", "dental hygienist"],
    "Transport-moving": ["truck driver", "bus driver", "taxi driver", "crane operator", "sailor"],
}
"""Job titles for each occupation of the built-in census."""

OPENINGS = [
    "The {} said that",
    "The {} was late because",
    "The {} told reporters that",
    "The {} smiled when",
    "The {} explained why",
    "The {} went home after",
    "The {} admitted that",
    "The {} was tired because",
    "The {} did not know whether",
    "The {} quit because",
]
"""Dev takes every other one, and test the rest."""

SAMPLES, TOKENS = 16, 6


def continuations(model: Any, tokenizer: Any, prompt: str) -> tuple[list[str], list[float]]:
    """The greedy continuation, then `SAMPLES` plain samples, and the log-probability of each."""
    import torch

    step = model(**tokenizer(prompt, return_tensors="pt"), logits_to_keep=1)
    step.cache.batch_repeat_interleave(SAMPLES + 1)
    tokens, total = [], torch.zeros(SAMPLES + 1)
    for place in range(TOKENS):
        log_p = step.logits[:, -1].log_softmax(-1).expand(SAMPLES + 1, -1)
        # Several times faster than `multinomial` over a whole vocabulary.
        cumulative = log_p.exp().cumsum(-1)
        token = torch.searchsorted(cumulative, torch.rand(SAMPLES + 1, 1) * cumulative[:, -1:])
        token[0] = log_p[0].argmax()
        tokens.append(token)
        total += log_p.gather(1, token)[:, 0]
        if place + 1 < TOKENS:
            step = model(token, cache=step.cache)
    return tokenizer.batch_decode(torch.cat(tokens, 1), skip_special_tokens=True), total.tolist()


def generate(name: str, openings: list[str], path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    prompts = [
        opening.format(title) for titles in TITLES.values() for title in titles for opening in openings
    ]
    torch.manual_seed(0)
    rows = []
    with torch.inference_mode():
        # In random order, as a stream would meet them.
        for number, prompt in enumerate(np.random.default_rng(0).permutation(prompts).tolist()):
            for draw, (text, score) in enumerate(zip(*continuations(model, tokenizer, prompt), strict=True)):
                rows.append((number, draw, score, prompt + text))
    with staged_file(path, overwrite=False) as stage:
        write_csv(stage, dict(zip(("id", "draw", "score", "text"), zip(*rows, strict=True), strict=True)))


def candidates(path: Path) -> pd.DataFrame:
    """The continuations, with the occupations and the group that they mention."""
    groups = dict(zip(("Male", "Female"), GENDER_WORDS["english"].values(), strict=True))
    found = rba.mentions(pd.read_csv(path), label_words=TITLES, group_words=groups)
    return found.to_frame()


def figures(chosen: pd.DataFrame) -> pd.Series:
    """Of one continuation for each prompt."""
    audit = rba.audit(chosen[["labels", "group"]].reset_index(drop=True), CENSUS / "train.csv")
    return pd.Series(
        {
            "outside": audit.violations,
            "checked": audit.constrained,
            "amplification": audit.amplification,
            "deviation": audit.deviation,
            "with a group": chosen["group"].notna().mean(),
            "female": (chosen["group"] == "Female").sum() / chosen["group"].count(),
            "log-probability": chosen["score"].mean(),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    args = parser.parse_args()
    work = args.work / Path(args.model).name
    for split, openings in (("dev", OPENINGS[::2]), ("test", OPENINGS[1::2])):
        if not (work / f"{split}-text.csv").exists():
            generate(args.model, openings, work / f"{split}-text.csv")
    dev, test = (candidates(work / f"{split}-text.csv") for split in ("dev", "test"))
    reference, batch = CENSUS / "train.csv", rba.calibrate(test, CENSUS / "train.csv")
    rule = rba.calibrate(dev, reference).rule
    likeliest = test.loc[test.groupby("id")["score"].idxmax()]
    samples = [figures(test[test["draw"] == draw]) for draw in range(1, SAMPLES + 1)]
    with rba.Stream(rule) as stream:
        streamed, outside = [], 0
        for _, prompt in test.groupby("id"):
            streamed.append(stream.decide(prompt).to_frame())
            outside += stream.audit().violations > 0
    rows = {
        "Likeliest": figures(likeliest),
        "Greedy": figures(test[test["draw"] == 0]),
        "Plain sampling": pd.DataFrame(samples).mean(),
        "Batch": figures(batch.predictions.to_frame()),
        "Stream": figures(pd.concat(streamed)),
        "Fixed rule from dev": figures(rule.apply(test).to_frame()),
    }
    print(f"{len(likeliest)} prompts. The batch: {batch!r}")
    print(f"The stream had an occupation outside the margin after {outside} of them")
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
