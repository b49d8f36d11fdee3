"""`ferrybus faust`."""

import asyncio
from argparse import Namespace

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.cli.signals import stop_on_signal
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.service.inputs.faust_worker import Worker


def faust(options: Namespace) -> int:
    config = load_config(options.config, only=(), with_service=True)
    worker = Worker(config, options.addin, options.input, output.complain)

    async def work() -> None:
        stop = stop_on_signal()
        output.say(f"running {options.addin} on {worker.address}, in the group {worker.group}")
        await worker.run(stop)

    asyncio.run(work())
    return DONE
