"""`ferrybus worker`."""

import asyncio
from argparse import Namespace
from dataclasses import asdict
from datetime import datetime

from ferrybus.cli import output
from ferrybus.cli.main import DONE, FAILED
from ferrybus.service.loading import read_home
from ferrybus.service.nodes import NodeReport, list_nodes
from ferrybus.service.storage import Home, open_storage


def worker(options: Namespace) -> int:
    nodes = asyncio.run(_nodes(read_home(options.config)))
    for node in nodes:
        output.say_json(asdict(node)) if options.json else _show(node)
    if not (nodes or options.json):
        output.say("no service is running")
    return DONE if all(node.is_alive for node in nodes) else FAILED


async def _nodes(home: Home) -> list[NodeReport]:
    async with open_storage(home, create=False) as storage:
        return await list_nodes(storage.log)


def _show(node: NodeReport) -> None:
    state = node.state if node.is_alive else f"{node.state}, last heard of at {_local(node.seen)}"
    output.say(
        f"{node.name}: {state} (process {node.pid} on {node.host}, version {node.config_version}); "
        f"roles: {', '.join(node.roles) or 'none'}",
        "info" if node.is_alive else "error",
    )
    for each in node.workers:
        about = (
            f"{each['pid']:>9}  {each['kind']:10}  {each['config_version']}  since {_local(each['since'])}"
        )
        output.say(f"{about}  {each['doing']}".rstrip())


def _local(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S}"
