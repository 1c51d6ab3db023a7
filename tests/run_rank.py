"""Run a script as one process of torchrun, and fail if its process group outlives it.

Such a group's threads abort Python's shutdown, but only now and then. This check fails every time.
"""

import gc
import runpy
import sys
import weakref

from torch import distributed

groups, join = [], distributed.init_process_group


def watched_join(*arguments, **options):
    join(*arguments, **options)
    groups.append(weakref.ref(distributed.group.WORLD))


distributed.init_process_group = watched_join
gc.disable()  # A collection that happens to run would hide a group held by a cycle.
del sys.argv[0]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as stop:
    if stop.code:
        raise
assert groups, "the script joined no process group"
assert not any(group() for group in groups), "a process group is still alive"
