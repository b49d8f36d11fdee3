"""`ferrybus worker`."""

import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.cli.signals import stop_on_signal
from ferrybus.config.loading import read_home
from ferrybus.foundation.errors import UsageError
from ferrybus.service.cluster.node_reports import NodeReport, list_nodes
from ferrybus.service.gateway.assigning import gateways
from ferrybus.service.gateway.board import API, GatewayReport
from ferrybus.service.gateway.workshop import Workshop, private_folder
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.report import Observer

_TASKS, _MOST_TASKS = 8, 1000


async def worker(options: Namespace) -> int:
    if (options.action == "list") == bool(options.server):
        raise UsageError("write `ferrybus worker list`, or `ferrybus worker --server URL` to be a gateway.")
    if options.server:
        await _be_gateway(options)
        return DONE
    async with open_storage(read_home(options.config), create=False) as storage:
        nodes, remote = await list_nodes(storage.log), await gateways(storage.log)
    for node in nodes:
        output.say_json({"kind": "node", **asdict(node)}) if options.json else _show_node(node)
    for each in remote:
        output.say_json({"kind": "gateway", **asdict(each)}) if options.json else _show_gateway(each)
    if not (nodes or options.json):
        output.say("no service is running")
    return DONE if all(each.is_alive for each in nodes) and all(each.is_alive for each in remote) else FAILED


class _Notes(Observer):
    def note(self, text: str) -> None:
        output.complain(text)


async def _be_gateway(options: Namespace) -> None:
    from ferrybus.bus.remote.link import open_client
    from ferrybus.service.gateway.agent import DRAIN_SECONDS, Agent
    from ferrybus.service.gateway.session import GatewaySession, token_source

    folder, room = (
        Path(os.path.abspath(options.folder or ".")),
        _TASKS if options.tasks is None else options.tasks,
    )
    if not 1 <= room <= _MOST_TASKS:
        raise UsageError(f"--tasks must be from 1 to {_MOST_TASKS}.")
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"{folder} is no folder that this user can write to. Name one with --folder.")
    server = {"url": options.server, "ca_file": options.ca_file and os.path.abspath(options.ca_file)}
    async with aclosing(open_client(server["url"], server["ca_file"], API)) as client:
        read_token = token_source(Path(options.token_file) if options.token_file else None)
        session = GatewaySession(client, read_token, output.complain)
        stop = stop_on_signal(lambda: DRAIN_SECONDS + 30)
        with private_folder() as private:
            await Agent(
                session, Workshop(folder, private, server, _Notes()), room, stop, output.complain
            ).run()


def _state(report: NodeReport | GatewayReport) -> str:
    if report.is_alive:
        return report.state
    return f"{report.state}, last heard of at {output.local_time(datetime.fromisoformat(report.seen))}"


def _show_node(node: NodeReport) -> None:
    output.say(
        f"{node.name}: {_state(node)} (process {node.pid} on {node.host}, version {node.config_version}); "
        f"roles: {', '.join(node.roles) or 'none'}; {'leader; ' if node.is_leader and node.in_cluster else ''}"
        f"ferrybus {node.version or 'unknown'}; capabilities: {', '.join(node.capabilities) or 'none'}",
        "info" if node.is_alive else "error",
    )
    _show_workers(node.workers)


def _show_gateway(gateway: GatewayReport) -> None:
    output.say(
        f"{gateway.name}: gateway, {_state(gateway)}; ferrybus {gateway.version}; "
        f"capabilities: {', '.join(gateway.capabilities)}",
        "info" if gateway.is_alive else "error",
    )
    _show_workers(gateway.workers)


def _show_workers(workers: Sequence[Mapping[str, Any]]) -> None:
    for each in workers:
        about = f"{each.get('pid', ''):>9}  {each['kind']:10}  {each['config_version']}"
        since = output.local_time(datetime.fromisoformat(each["since"]))
        output.say(f"{about}  since {since}  {each['doing']}".rstrip())
