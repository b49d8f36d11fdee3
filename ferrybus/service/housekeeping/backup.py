"""Backing up the configuration and the state, while the service goes on."""

import fcntl
import glob
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ferrybus.audit.signing import KEY_FILE
from ferrybus.bus.sqlite.file import LOCKS_FOLDER, LOG_FILE, SUCCESSOR_FILE, try_lock
from ferrybus.bus.sqlite.snapshot import copy_database, copy_log
from ferrybus.bus.store import LogStore
from ferrybus.config.files import texts_in
from ferrybus.config.loading import read_names
from ferrybus.config.model import DEFAULT_STATE, Config
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.config.sections.housekeeping_settings import StateBackupSettings
from ferrybus.config.sections.mailboxes import HOST_KEY
from ferrybus.foundation import clock, disk
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.names import OWN_PREFIX
from ferrybus.foundation.settings import local_path
from ferrybus.foundation.text import byte_size
from ferrybus.foundation.threads import in_thread
from ferrybus.foundation.vault import Vault
from ferrybus.foundation.yaml_file import load_yaml
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.service.housekeeping import backup_file
from ferrybus.service.housekeeping.room import has_room
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.mounts import require_mounted

MANIFEST, FORMAT = "backup.json", 2  # 2 may lack the log, and is written only then
# Files of these kinds are part of the configuration if it names them. Others may be data, or keys.
_PARTS = (".xsl", ".xslt", ".xsd", ".j2", ".jinja", ".html", ".sql", ".sh", ".py")

INDEX_FOLDER = "search-index"  # the console builds it anew, so no backup holds it
_STATE_FOLDERS = ("addins", "backup-work", "backups", "content", "keys", INDEX_FOLDER, LOCKS_FOLDER)


async def run(performer: Performer, settings: StateBackupSettings, context: TaskContext) -> TaskResult:
    config, log_id = performer.config, performer.storage.log.log_id
    await require_storage(performer.storage.log, settings)
    path = await in_thread(lambda: back_up(config, settings, log_id, context.cancellation.raise_if_requested))
    return conclusion(config, settings, path)


async def require_storage(log: LogStore, settings: StateBackupSettings) -> None:
    """Under a bare mount point, a backup would lie on the very disk that it is to outlast."""
    if settings.path:
        await require_mounted(log, f"{PREFIX}backup", os.path.abspath(settings.path))


def conclusion(config: Config, settings: StateBackupSettings, path: Path) -> TaskResult:
    size = path.stat().st_size
    message = f"backed up to {path} ({byte_size(size)})"
    if not settings.encrypt_to and any(config.state.glob("keys/*.pem")):
        message += "; it is not encrypted, so it lacks the private keys of encrypted values"
    if not settings.encrypt_to and (config.state / KEY_FILE).exists():
        message += "; only an encrypted backup holds the key that signs receipts and checkpoints"
    if not settings.encrypt_to and (config.state / HOST_KEY).exists():
        message += "; only an encrypted backup holds the host key of the mailboxes"
    if config.home.log:
        message += (
            "; it does NOT hold the log, which is in PostgreSQL: back that up with pg_dump or WAL archiving"
        )
    if config.home.content:
        message += (
            f"; nor the stored content in '{config.home.content.name}': back that folder up after the log"
        )
    return TaskResult("succeeded", message, {"path": str(path), "size": size, "has_log": not config.home.log})


def back_up(config: Config, settings: StateBackupSettings, log_id: str, check: Callable[[], None]) -> Path:
    folder, work = settings.path or config.state / "backups", config.state / "backup-work"
    ending = ".tar.gz.age" if settings.encrypt_to else ".tar.gz"
    target = folder / f"ferrybus-{log_id}-{clock.now():%Y%m%dT%H%M%S.%f}Z{ending}"
    draft = folder / f"{OWN_PREFIX}backup-{log_id}"

    def clear() -> None:
        shutil.rmtree(work, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()

    def check_all() -> None:
        check()
        _require_room(folder, 0)

    (config.state / LOCKS_FOLDER).mkdir(exist_ok=True)
    with (config.state / LOCKS_FOLDER / "backup").open("ab") as lock:
        if not try_lock(lock, fcntl.LOCK_EX):
            raise FerrybusError("another backup is being made. Try again when it has finished.")
        try:
            clear()  # after a kill
            disk.make_folders(folder, 0o700)
            files = _gather(config, settings, work)
            with backup_file.create_privately(draft) as output:
                backup_file.write(output, files, settings.encrypt_to, check_all)
                output.flush()
                disk.sync(output.fileno())
            disk.rename_without_replacing(str(draft), str(target))
            disk.sync_folder(folder)
        except OSError as error:
            raise FerrybusError(f"cannot back up to {folder}: {describe(error)}") from error
        finally:
            clear()
        _rotate(target, log_id, settings.keep_last)
    return target


def _gather(config: Config, settings: StateBackupSettings, work: Path) -> Iterator[tuple[str, Path]]:
    """Each file's name in the backup, and where its bytes hold still."""
    state, home, staged = config.state, config.files[0].parent, work / "state"
    databases = chain(state.glob(f"{LOG_FILE}*"), _files_in(state / "addins"))
    _require_room(state, sum(each.stat().st_size for each in databases if each.exists()))
    work.mkdir(0o700)
    staged.mkdir()
    _copy_addins(state, staged)  # before the log: an addin may be behind it, but never ahead
    if config.home.log is None:
        copy_log(state, staged / LOG_FILE, lambda: _link_content(state, staged))
    else:
        shutil.copyfile(state / SUCCESSOR_FILE, staged / SUCCESSOR_FILE)
        if config.home.content is None:
            _link_content(state, staged)
    inside = state.relative_to(home) if state.is_relative_to(home) else None
    names = read_names(config.files[0])
    manifest = {
        "format": FORMAT if config.home.log else 1,
        "has_log": config.home.log is None,
        "time": clock.timestamp(clock.now()),
        "config": config.files[0].name,
        "environment": config.environment,
        "state": str(inside or DEFAULT_STATE),
        "state_was": None if inside else str(state),
        # The service may not have loaded all that the files name by now.
        "routines": sorted({*config.routines, *names["routines"], *names["transfers"]}),
        "transfers": config.ids_by_label,
        "has_all_keys": bool(settings.encrypt_to) or not any(state.glob("keys/*.pem")),
    }
    (work / MANIFEST).write_text(json.dumps(manifest))
    wanted = {
        "keys": bool(settings.encrypt_to),
        "content/retained": settings.retained and not config.home.content,
    }
    live = (each for part, is_wanted in wanted.items() if is_wanted for each in _files_in(state / part))
    return chain(
        [(MANIFEST, work / MANIFEST)],
        (
            (f"config/{each.relative_to(home)}" if each.is_relative_to(home) else f"outside{each}", each)
            for each in _config_files(config, settings)
        ),
        ((str(each.relative_to(work)), each) for each in _files_in(staged)),
        ((f"state/{each.relative_to(state)}", each) for each in live),
    )


def _copy_addins(state: Path, staged: Path) -> None:
    for path in _files_in(state / "addins"):
        if path.name.endswith(("-wal", "-shm", "-journal")):
            continue
        copy = staged / path.relative_to(state)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".sqlite" or os.path.exists(f"{path}-wal"):
            copy_database(path, copy)
        else:
            with suppress(FileNotFoundError):
                shutil.copyfile(path, copy)


def _link_content(state: Path, staged: Path) -> None:
    """What the log needs is stored before the commit that says so, and released only after a later one."""
    parts = [each for each in state.glob("content/*") if each.name != "retained"]
    for path in chain.from_iterable(_files_in(each) if each.is_dir() else [each] for each in parts):
        link = staged / path.relative_to(state)
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            try:
                os.link(path, link)
            except OSError:  # no hard links here
                shutil.copyfile(path, link)


def _files_in(folder: Path) -> Iterator[Path]:
    def complain(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for parent, _, names in os.walk(folder, onerror=complain):
        paths = (Path(parent, name) for name in names if not name.endswith(".partial"))
        yield from filter(Path.is_file, paths)


def _config_files(config: Config, settings: StateBackupSettings) -> list[Path]:
    home = config.files[0].parent
    texts = [text for file in config.files for _, text in texts_in(load_yaml(file, home, []))]
    named = [text for text in texts if isinstance(text, str) and text.lower().endswith(_PARTS)]
    for pattern in settings.also:
        named += glob.glob(os.path.expanduser(pattern), root_dir=home, recursive=True)
    files = {*config.files, *home.glob("*.py"), *_files_in(Vault(home, config.state).folder)}
    files |= set(
        map(Path, config.as_read.contents)
    )  # plug-ins, data files, templates, and what sheets include
    files |= {Path(local_path(each, home)) for each in named if "\0" not in each}
    return sorted(each for each in files if os.path.isfile(each) and not _is_state(each, config, settings))


def _is_state(path: Path, config: Config, settings: StateBackupSettings) -> bool:
    """No glob or link may reach into the state: it has keys, and earlier backups."""
    real, state, home = path.resolve(), config.state.resolve(), config.files[0].parent.resolve()
    # The configuration may lie in the state's or the backups' folder, which then cannot be left out as a whole.
    folders = [each.resolve() for each in (state, settings.path) if each]
    own = [each for each in folders if not home.is_relative_to(each)]
    own += [(state / each).resolve() for each in _STATE_FOLDERS]
    return (
        any(map(real.is_relative_to, own))
        or (real.parent == state and real.name.startswith(LOG_FILE))
        or (real.parent in folders and real.match("ferrybus-*.tar.gz*"))
    )


def _require_room(folder: Path, size: int) -> None:
    if not has_room(folder, size):
        _, _, free = shutil.disk_usage(folder)
        raise FerrybusError(
            f"the disk of {folder} has only {byte_size(free)} free, which transfers need, so no backup was made. "
            "Make room, or give housekeeping.backup a 'path' on another disk."
        )


def _rotate(newest: Path, log_id: str, keep_last: int) -> None:
    """Only this log's own, under the very names that they were given."""
    own = re.compile(rf"ferrybus-{log_id}-\d{{8}}T\d{{6}}\.\d{{6}}Z\.tar\.gz(\.age)?")
    older = sorted(each for each in newest.parent.iterdir() if own.fullmatch(each.name) and each != newest)
    while older and (
        len(older) >= keep_last
        or sum(each.stat().st_size for each in (*older, newest)) > shutil.disk_usage(newest.parent).free
    ):
        older.pop(0).unlink()
