"""Ending the process without taking its objects apart one by one."""

import atexit
import os
import sys
from contextlib import suppress


def skip_teardown(code: int) -> None:
    """Python still waits for its threads, and every `atexit` handler still runs. No object is finalised."""

    def leave() -> None:
        atexit.unregister(leave)
        atexit._run_exitfuncs()
        with suppress(OSError, ValueError):  # then Python ends as usual, and says what is lost
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)

    atexit.register(leave)
