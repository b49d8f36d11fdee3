"""`ferrybus demo`: an order goes through three steps to an SFTP server that runs in this process."""

import asyncio
import tempfile
from argparse import Namespace
from importlib.resources import files
from pathlib import Path
from string import Template

from ferrybus.cli import output
from ferrybus.cli.demo.server import sftp_server
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.foundation.environment import for_whole_process
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.actions.trace import trace
from ferrybus.transfer.run import run_transfer

_ORDER = "order-1001.xml"


@for_whole_process(None)  # its configurations have no environments
def demo(options: Namespace) -> int:
    if options.listen and not options.serve:
        raise UsageError("--listen is for the console. Add --serve.")

    def work_in(folder: Path) -> int:
        if not options.serve:
            return asyncio.run(_demonstrate(folder))
        from ferrybus.cli.demo.live import serve_example

        asyncio.run(serve_example(folder, options.listen or "127.0.0.1:0"))
        return DONE

    if options.keep is None:
        with tempfile.TemporaryDirectory(prefix="ferrybus-demo-") as folder:
            code = work_in(Path(folder))
        output.say(
            "Next: `ferrybus init` starts your own; `ferrybus demo --keep FOLDER` leaves these files to look at."
        )
        return code
    try:
        options.keep.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"--keep needs a new folder. {describe(error)}") from None
    code = work_in(options.keep.absolute())
    output.say(f"Next: ferrybus events -c {options.keep / 'ferrybus.yaml'}")
    return code


async def _demonstrate(folder: Path) -> int:
    samples = files(__name__)
    for subfolder, name in (("outbox", _ORDER), ("sheets", "to-supplier.xsl")):
        (folder / subfolder).mkdir()
        (folder / subfolder / name).write_bytes(samples.joinpath(name).read_bytes())
    async with sftp_server(folder / "supplier", folder / "id_ed25519") as (port, fingerprint):
        template = Template(samples.joinpath("ferrybus.yaml").read_text(encoding="utf-8"))
        text = template.substitute(port=port, fingerprint=fingerprint)
        (folder / "ferrybus.yaml").write_text(text, encoding="utf-8")
        _show(f"An SFTP server is listening on 127.0.0.1:{port}. This is ferrybus.yaml:", text)
        config = load_config(folder / "ferrybus.yaml")
        async with open_storage(config.home, create=True) as storage:
            result = await run_transfer(config.transfer("orders"), storage)
            stories = await trace(storage.log, _ORDER)
    _show("$ ferrybus run orders", "\n".join([*result.errors, result.summary()]))
    output.say(f"$ ferrybus trace {_ORDER}")
    for story in stories:
        output.show_story(story)
    output.say()
    for file in result.delivered:
        content = (folder / "supplier" / file["path"].lstrip("/")).read_text(encoding="iso-8859-1")
        _show(f"The supplier now has {file['path']}, in ISO-8859-1:", content)
    return DONE if result.state == "succeeded" else FAILED


def _show(heading: str, text: str) -> None:
    output.say(heading)
    for line in text.splitlines():
        output.say(f"  {line}".rstrip())
    output.say()
