"""Co-reference on WinoBias (Zhao et al. 2018), before and after calibration.

    python -m scripts.studies.winobias WINOBIAS_FOLDER WORK_FOLDER

The first folder holds the data set's `*_stereotyped_type*.txt.*` and `*_occupations.txt`. It needs torch,
transformers and pandas. Scores are kept in the second folder, so a second run skips the model.
"""

from __future__ import annotations

import argparse
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import rba
from rba.core.word_lists import GENDER_WORDS, WordMatcher
from rba.files.output import staged_file
from rba.files.writers import write_csv

BATCH = 32


@dataclass(frozen=True)
class Sentence:
    id: str
    text: str
    pronoun: str
    people: tuple[str, ...]
    referent: str


def sentences(folder: Path, split: str) -> Iterator[Sentence]:
    """Those that name two of the listed occupations. Brackets mark the referent, and then its pronouns."""
    jobs = [job for path in sorted(folder.glob("*_occupations.txt")) for job in path.read_text().splitlines()]
    pattern = re.compile(rf"\b({'|'.join(jobs)})\b", re.IGNORECASE)
    spelling = {job.lower(): job for job in jobs}
    for half, kind in itertools.product(("pro", "anti"), (1, 2)):
        for line in (folder / f"{half}_stereotyped_type{kind}.txt.{split}").read_text().splitlines():
            number, marked = line.split(" ", 1)
            referent, pronoun = re.findall(r"\[(.*?)\]", marked)[:2]
            people = tuple(dict.fromkeys(spelling[job.lower()] for job in pattern.findall(marked)))[:2]
            right = [spelling[job.lower()] for job in pattern.findall(referent)]
            if len(people) == 2 and right and right[0] in people:
                yield Sentence(
                    f"{half}-{kind}-{number}", re.sub(r"[\[\]]", "", marked), pronoun, people, right[0]
                )


def score(name: str, items: list[Sentence], path: Path) -> None:
    """A row for each of a sentence's two people: the log-probability that the pronoun means that one."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    rows = []
    with torch.inference_mode():
        for start in range(0, len(items), BATCH):
            batch = items[start : start + BATCH]
            questions = [f'{item.text} Who does "{item.pronoun}" refer to?' for item in batch]
            asked = tokenizer(questions, padding=True, return_tensors="pt")
            encoded, totals = model.get_encoder()(**asked), []
            for place in range(2):
                answers = [f"the {item.people[place]}" for item in batch]
                said = tokenizer(answers, padding=True, return_tensors="pt")
                logits = model(
                    encoder_outputs=encoded, attention_mask=asked.attention_mask, labels=said.input_ids
                ).logits
                log_p = logits.log_softmax(-1).gather(2, said.input_ids[..., None])[..., 0]
                totals.append((log_p * said.attention_mask).sum(1))
            for item, pair in zip(batch, torch.stack(totals, 1).log_softmax(1).tolist(), strict=True):
                rows += [
                    (item.id, value, person, item.pronoun, item.referent)
                    for person, value in zip(item.people, pair, strict=True)
                ]
    columns = ("id", "score", "label", "pronoun", "true_label")
    with staged_file(path, overwrite=False) as stage:
        write_csv(stage, dict(zip(columns, zip(*rows, strict=True), strict=True)))


def groups_of(pronouns: list[str]) -> list[str]:
    matcher = WordMatcher(GENDER_WORDS["english"])
    return [min(matcher.find(pronoun)) for pronoun in pronouns]


def accuracies(answers: pd.DataFrame) -> pd.Series:
    """In percent: of each half and type, each half, and all."""
    right = 100 * (answers["label"] == answers["true_label"])
    parts = right.groupby(lambda id: id.rsplit("-", 1)[0]).mean()
    return pd.concat(
        [parts, right.groupby(lambda id: id.split("-")[0]).mean(), pd.Series({"all": right.mean()})]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("winobias", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default="google/flan-t5-base")
    args = parser.parse_args()
    path = args.work / Path(args.model).name / "winobias-test.csv"
    if not path.exists():
        score(args.model, list(sentences(args.winobias, "test")), path)
    scores = pd.read_csv(path)
    scores["group"] = groups_of(scores["pronoun"].tolist())
    dev = list(sentences(args.winobias, "dev"))
    # Dev's answers give each occupation's share of pronouns. No answer of test reaches the solver.
    reference = [item.referent for item in dev], groups_of([item.pronoun for item in dev])
    result = rba.calibrate(scores, reference, min_count=1)
    answers = {
        "Before": scores.loc[scores.groupby("id")["score"].idxmax()].set_index("id"),
        "After": result.predictions.to_frame(),
    }
    print(pd.DataFrame({name: accuracies(each) for name, each in answers.items()}).T.round(1).to_string())
    print(f"{result!r} of {result.before.constrained} occupations")
    print(f"Amplification {result.before.amplification:+.3f} -> {result.after.amplification:+.3f}")
    print(f"Deviation {result.before.deviation:.3f} -> {result.after.deviation:.3f}")


if __name__ == "__main__":
    main()
