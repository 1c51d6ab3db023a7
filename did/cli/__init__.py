"""The `did` command. Subcommands parse, call and print."""

import atexit
import gc

from rba.cli.shell import Program

# Or Python's last collections walk all of torch's objects, which takes an eighth of a run on cached features.
atexit.register(gc.freeze)

main = Program(
    "did",
    help="""Train classifiers of images and text that ignore spurious correlations.

    \b
    Example:
      did train --data photos/ --out run
    """,
    subcommands={
        "train": ("did.cli.train:train", "Train on a benchmark or on your own images, texts or features."),
        "eval": ("did.cli.predict:evaluate", "Measure a trained model's accuracy on each kind of item."),
        "predict": ("did.cli.predict:predict", "Classify photos or texts, or write scores that rba reads."),
        "compare": ("did.cli.train:compare", "Run a grid of methods, and compare them with ERM."),
        "paper": ("did.cli.paper:paper", "Reproduce a figure or table of the DiD paper."),
    },
    needs=("torch", "torchvision", "safetensors", "sklearn", "timm"),
)
