"""Putting a checked proposal on the disk."""

import fcntl
import os
import stat
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from ferrybus.config.files import ConfigFiles
from ferrybus.foundation import disk
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.names import OWN_PREFIX
from ferrybus.foundation.vault import Vault
from ferrybus.service.editing.proposals import Proposal
from ferrybus.service.editing.snapshot import Changed


def why_unwritable(paths: Iterable[str]) -> str | None:
    for path in map(Path, map(os.path.realpath, paths)):
        if path.exists() and not path.is_file():
            return f"{path} is no ordinary file."
        for place in (path.parent, path):
            if place.exists() and not os.access(place, os.W_OK):
                if os.statvfs(place).f_flag & os.ST_RDONLY:
                    return f"{place} is on a read-only file system. Under systemd, add it to ReadWritePaths."
                return f"The service's user may not write to {place}."
    return None


def write(files: ConfigFiles, state: Path, proposal: Proposal) -> None:
    """Secrets go first, under names that nothing uses yet. Then each file is replaced in one step."""
    try:
        with ExitStack() as stack, ExitStack() as unless_used:
            folder = os.open(files.main.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)  # against a save by another request or node
            drafts = {
                os.path.realpath(path): _draft(path, content, files.main, stack)
                for path, content in proposal.changes.items()
                if content is not None
            }
            vault = Vault(files.main.parent, state)
            if proposal.typed and not vault.public_key.exists():
                vault.create_keys()
            if not files.is_on_disk():
                raise Changed("the configuration")
            for name, value in proposal.typed.items():
                unless_used.callback(vault.file(name).unlink, missing_ok=True)
                vault.put(name, value)
            for path, draft in drafts.items():
                os.replace(draft, path)
                unless_used.pop_all()
            removed = [path for path, content in proposal.changes.items() if content is None]
            for path in removed:
                os.unlink(path)
            for parent in {os.path.dirname(path) for path in (*drafts, *removed)}:
                disk.sync_folder(parent)
    except OSError as error:
        raise FerrybusError(f"cannot save the configuration: {describe(error)}.") from None


def _draft(path: str, content: bytes, main: Path, stack: ExitStack) -> str:
    """With the mode and owner of the file, or else of the main one. Its name is hidden from `include`."""
    real = Path(os.path.realpath(path))  # a link stays a link
    like = (real if real.exists() else main).stat()
    disk.make_folders(real.parent)
    descriptor, draft = tempfile.mkstemp(prefix=OWN_PREFIX, dir=real.parent)
    stack.callback(Path(draft).unlink, missing_ok=True)
    with open(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        for owner, group in ((-1, like.st_gid), (like.st_uid, -1)):
            with suppress(PermissionError):  # only root may give a file away
                os.fchown(descriptor, owner, group)
        os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
        disk.sync(descriptor)
    return draft
