"""`rba samples`: the files that the tutorials use."""

from pathlib import Path

import click

from rba.cli.options import PATH
from rba.cli.shell import console, json_option, overwrite_option, print_json


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@overwrite_option
@json_option
def samples(folder: Path, overwrite: bool, as_json: bool) -> None:
    """Write the sample files that the tutorials use.

    \b
    Example:
      rba samples samples
    """
    from rba.examples.samples import write_samples

    written = write_samples(folder, overwrite=overwrite)
    if as_json:
        print_json({"written": written})
        return
    console().print(f"Wrote {', '.join(written)} in {folder}.")
    console().print("The folders census and income are derived from UCI Adult. All the rest is simulated.")
