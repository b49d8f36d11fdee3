"""A `ferrybus` command in a forked process. Nothing in it is patched but the pause between tries."""

import os
import select
import signal
import sys
import traceback

from ferrybus.cli.main import execute
from ferrybus.transfer import retries


class Command:
    """With `modules`, it writes the names of all that it has imported to that file."""

    def __init__(self, arguments, modules=None):
        self.output, self.code = "", None
        self._pipe, theirs = os.pipe()
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            self._become(arguments, theirs, modules)
        self._pid = pid
        os.close(theirs)

    @staticmethod
    def _become(arguments, pipe, modules):
        code = 99
        try:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(pipe, stream.fileno())
                stream.reconfigure(line_buffering=True)
            retries.FIRST_PAUSE = 0
            code = execute(arguments)
            if modules:
                modules.write_text("\n".join(sys.modules))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def listen(self, seconds):
        """False once the process has ended."""
        if not select.select([self._pipe], [], [], seconds)[0]:
            return True
        said = os.read(self._pipe, 2**16)
        self.output += said.decode(errors="replace")
        return bool(said)

    def kill(self):
        os.kill(self._pid, signal.SIGKILL)

    def end(self):
        os.close(self._pipe)
        self.code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
