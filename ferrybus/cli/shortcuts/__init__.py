"""Work that Python and libraries do at every start and exit, and that a command need not wait for.

These act on the whole process, so only the `ferrybus` command takes them. Each only saves time.
"""

import gc
import sys

from ferrybus.cli.shortcuts.asyncssh_import import answer_asyncssh_quickly
from ferrybus.cli.shortcuts.leaving import skip_teardown
from ferrybus.cli.shortcuts.pydantic_import import skip_observers


def take_at_start() -> None:
    skip_observers()
    answer_asyncssh_quickly()


def take_at_exit(code: int, *, is_run: bool) -> None:
    plugins = sys.modules.get("ferrybus.foundation.plugins")
    if plugins and plugins.foreign_modules:
        gc.unfreeze()  # a user's plug-in may leave a file for Python's teardown to flush
    elif is_run:
        skip_teardown(code)
