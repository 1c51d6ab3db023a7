"""The `vsrl` command. Subcommands parse, call and print."""

from rba.cli.shell import Program

main = Program(
    "vsrl",
    help="""Train the imSitu and COCO CRFs on images, and score them into a corpus for `rba calibrate`.

    \b
    Example:
      vsrl train --task table --train train.csv --dev dev.csv --out model
      vsrl predict model photo.jpg
      vsrl score model --split dev --out corpus
      rba calibrate --data corpus --split dev --out calibrated
      vsrl eval --data corpus --split dev --predictions calibrated
    """,
    subcommands={
        "train": ("vsrl.cli.train:train", "Train a CRF on images or on your own features."),
        "score": ("vsrl.cli.corpus:score", "Write a split's scores as a corpus folder."),
        "eval": ("vsrl.cli.corpus:evaluate", "Measure a model, or calibrated predictions."),
        "predict": ("vsrl.cli.predict:predict", "Answer for a photo or a folder, with probabilities."),
        "frames": ("vsrl.cli.corpus:frames", "Write imSitu predictions as whole frames."),
        "import": ("vsrl.cli.corpus:import_", "Turn the paper's released potentials into a corpus."),
    },
    needs=("torch", "timm", "safetensors", "pycocotools", "sklearn"),
)
