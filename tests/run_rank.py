"""Run a script as one process of torchrun, and fail if its process group is still alive at exit.

Such a group's threads abort Python's shutdown, but only now and then. This check fails every time.
"""

import atexit
import gc
import os
import runpy
import sys
import weakref

from torch import distributed

groups, join = [], distributed.init_process_group


def watched_join(*arguments, **options):
    join(*arguments, **options)
    groups.append(weakref.ref(distributed.group.WORLD))


@atexit.register  # Registered first, so it runs after the script's own handlers.
def check():
    alive = sum(group() is not None for group in groups)
    if (len(groups), alive) != (1, 0):
        print(f"process groups: {len(groups)} joined, {alive} still alive", file=sys.stderr, flush=True)
        os._exit(1)  # An exception here would not change the exit status.


distributed.init_process_group = watched_join
gc.disable()  # A collection that happens to run would hide a group held by a cycle.
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
