"""Run several vsrl commands in one launch of torchrun, since each launch imports torch three times."""

import json
import sys

from vsrl.cli import main

for words in json.loads(sys.argv[1]):
    try:
        main(words)
    except SystemExit as stop:
        if stop.code:
            raise
