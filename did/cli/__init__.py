"""The `did` command. Subcommands parse, call and print."""

from rba.cli.shell import Program

main = Program(
    "did",
    help="""Train image classifiers that ignore spurious correlations, without labels for them.

    \b
    Example:
      did train --data photos/ --out run
    """,
    subcommands={
        "train": ("did.cli.train:command", "Train on a benchmark or on your own images."),
        "eval": ("did.cli.eval:command", "Measure a trained model's accuracy on each kind of image."),
        "predict": ("did.cli.predict:command", "Write predictions, and scores that rba reads."),
        "compare": ("did.cli.compare:command", "Run a grid of methods, and compare them with ERM."),
    },
    needs=("torch", "torchvision", "safetensors", "sklearn", "timm"),
)
