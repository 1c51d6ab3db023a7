"""Derive a feature file for imSitu from each frame's nouns other than the agent. These are not pixels.

An image is the bag of its other nouns, without their roles or the verb, reduced by a truncated SVD that is
fitted to the training split. A model trained on them must guess the verb and the agent from context, and can
copy the other nouns, so its figures test the pipeline and say nothing about vision.

    python -m scripts.tools.imsitu_noun_features IMSITU_FOLDER features.npz
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from vsrl.data.imsitu import read_frames
from vsrl.data.items import Item
from vsrl.data.spaces import AGENT_ROLES


def other_nouns(item: Item) -> list[str]:
    return [noun for frame in item.frames for role, noun in frame.items() if noun and role not in AGENT_ROLES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds train.json, dev.json and test.json")
    parser.add_argument("out", type=Path)
    parser.add_argument("--width", type=int, default=512)
    arguments = parser.parse_args()
    train, dev, test = (
        read_frames(arguments.folder / f"{name}.json").items for name in ("train", "dev", "test")
    )
    encoder = make_pipeline(
        TfidfVectorizer(analyzer=other_nouns), TruncatedSVD(arguments.width, random_state=0)
    )
    items = [*train, *dev, *test]
    features = encoder.fit(train).transform(items).astype(np.float32)
    np.savez(arguments.out, ids=[item.id for item in items], features=features)
    print(f"Wrote {features.shape[0]:,} rows of width {features.shape[1]} to {arguments.out}")


if __name__ == "__main__":
    main()
