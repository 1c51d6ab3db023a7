"""Train the imSitu and COCO CRFs on images, and score them into a corpus that `rba` calibrates."""

import lazy_loader

from rba.core import migrations

# Imported on first use, so that the command can say what to install where torch is missing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

migrations.MOVED |= {"vsrl.model": "vsrl.crf.model", "vsrl.spaces": "vsrl.data.spaces"}
