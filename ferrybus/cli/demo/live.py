"""`ferrybus demo --serve`: a real service with its console, on example traffic."""

import asyncio
import html
import os
import secrets
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.resources import files
from pathlib import Path
from string import Template

from ferrybus.cli import output
from ferrybus.cli.demo.server import sftp_server
from ferrybus.cli.demo.traffic import OPEN_SHOPS, Company, live_through_a_day
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.sections.console import Address
from ferrybus.console.demo import MARK
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.tls import is_loopback
from ferrybus.routines import controls
from ferrybus.service.accounts.passwords import hash_password
from ferrybus.service.accounts.users import add_user
from ferrybus.service.storage.opening import open_storage

_USER = "demo"
_STOP_SECONDS = 10


async def serve_example(folder: Path, listen: str) -> None:
    """Until Ctrl-C, a signal to stop, or the terminal's end."""
    try:
        address = Address.parse(listen)
    except ValueError as error:
        raise UsageError(f"--listen: {error}") from None
    if not is_loopback(address.host):
        raise UsageError("the demo listens only on loopback. From elsewhere, reach it with `ssh -L`.")
    stop, password, company = asyncio.Event(), secrets.token_urlsafe(18), Company(folder)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    output.say(f"Running a day of example traffic in {folder} ...")
    async with AsyncExitStack() as stack:
        config = load_config(await _set_up(folder, stack))
        async with open_storage(config.home, create=True) as storage:
            await live_through_a_day(company, config, storage, stop)
            await add_user(storage.log, _USER, "admin", await hash_password(password), _USER)
            await storage.log.append([], marks={MARK: {"user": _USER}})
            await controls.queue(storage.log, "close-of-day", _USER)
        if stop.is_set():
            return
        service, url = await stack.enter_async_context(_service(folder, listen))
        link = f"{url}/login#{password}"
        output.say(f"Open {link}")
        output.say(f"The link logs you in as '{_USER}'; the password is what follows the #.")
        output.say("One shop is down and one order is cut off, on purpose. Ctrl-C ends the demo.")
        _open_browser(folder, link)
        waits = [asyncio.create_task(each) for each in (stop.wait(), service.wait(), company.keep_writing())]
        done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for each in pending:
            each.cancel()
        await asyncio.gather(*done)
        if not stop.is_set():
            raise _ended(folder)


async def _set_up(folder: Path, stack: AsyncExitStack) -> Path:
    logins = {}
    for name in ("bank", "supplier", *OPEN_SHOPS):
        port, fingerprint = await stack.enter_async_context(
            sftp_server(folder / name, folder / f"{name}.key")
        )
        logins[name] = f"port: {port}, key_file: {name}.key, host_key: '{fingerprint}'"
    down = stack.enter_context(socket.socket())
    down.bind(("127.0.0.1", 0))  # nothing listens there, and nothing else can
    logins["harbour"] = f"port: {down.getsockname()[1]}, key_file: {name}.key, host_key: '{fingerprint}'"
    for place in ("erp/orders", "erp/payments", "erp/prices", "accounting", "gathered"):
        (folder / place).mkdir(parents=True)
    samples = files(__package__)
    (folder / "to-supplier.xsl").write_bytes(samples.joinpath("to-supplier.xsl").read_bytes())
    text = Template(samples.joinpath("live.yaml").read_text(encoding="utf-8")).substitute(logins)
    (folder / "ferrybus.yaml").write_text(text, encoding="utf-8")
    return folder / "ferrybus.yaml"


@asynccontextmanager
async def _service(folder: Path, listen: str) -> AsyncIterator[tuple[asyncio.subprocess.Process, str]]:
    """Yields it with its console's address. It has a session of its own, so Ctrl-C reaches only the demo."""
    with (folder / "serve.log").open("wb") as complaints:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "ferrybus", "serve", "-c", "ferrybus.yaml"),
            *("--node", "demo", "--listen", listen),
            cwd=folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=complaints,
            start_new_session=True,
        )
    try:
        assert process.stdout
        async for line in process.stdout:
            if line.startswith(b"console at "):
                break
        else:
            raise _ended(folder)
        yield process, line.split()[-1].decode()
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
            try:
                await asyncio.wait_for(process.wait(), _STOP_SECONDS)
            except TimeoutError:
                os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def _ended(folder: Path) -> FerrybusError:
    last_words = (folder / "serve.log").read_text(errors="replace").splitlines()[-1:]
    return FerrybusError(" ".join(["the demo's service has ended.", *last_words]))


def _open_browser(folder: Path, link: str) -> None:
    """By way of a private file, since other accounts can read a program's arguments."""
    has_screen = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if has_screen and sys.stdout.isatty():
        way_in = folder / "open.html"
        way_in.touch(mode=0o600)
        way_in.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
        threading.Thread(target=webbrowser.open, args=[way_in.as_uri()], daemon=True).start()
