"""A share that comes and goes."""

import subprocess

from tests.support.servers import skip_or_fail


class Share:
    """The folder `store`, mounted at `point`."""

    def __init__(self, point, store):
        self.point, self.store, self.is_mounted = point, store, False
        for each in (point, store):
            each.mkdir(parents=True, exist_ok=True)

    def mount(self):
        if subprocess.run(["mount", "--bind", self.store, self.point], capture_output=True).returncode:
            skip_or_fail("mounting needs root")
        self.is_mounted = True

    def unmount(self):
        subprocess.run(["umount", "--lazy", self.point], check=True)
        self.is_mounted = False

    def __enter__(self):
        self.mount()
        return self

    def __exit__(self, *fault):
        if self.is_mounted:
            self.unmount()
