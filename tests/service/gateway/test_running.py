"""Real gateways, started with the installed command."""

import asyncio
import io
import json
import os
import re
import signal
import socket
import socketserver
import threading
from contextlib import aclosing, suppress
from pathlib import Path
from select import select

import pytest

from ferrybus.bus.event_types import EVENT_TYPES, FileEvent
from ferrybus.bus.remote.link import open_client
from ferrybus.service.accounts.tokens import revoke_token
from ferrybus.service.gateway import board, vetting
from ferrybus.service.gateway.agent import Agent
from ferrybus.service.gateway.assigning import gateways, watch_on_gateway
from ferrybus.service.gateway.board import SEEN
from ferrybus.service.gateway.session import GatewaySession
from ferrybus.service.gateway.workshop import Workshop
from ferrybus.transfer.report import Observer
from tests.support.certificates import Certificate
from tests.support.service import TASKS, Served, eventually, is_gone
from tests.support.sshd import Sshd

STYLESHEET = (
    """<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">{}</xsl:stylesheet>"""
)
RULE = """<xsl:output method="text"/><xsl:template match="/">{} <xsl:value-of select="."/></xsl:template>"""
TELL = """
import os
from ferrybus.routines.tasks import Secret, Settings, Task, TaskResult
import helper
class Told(Settings):
    password: Secret
    word: str
class Tell(Task):
    settings: Told
    def execute(self, context):
        context.log("here")
        told = [self.settings.password.reveal()[::-1], self.settings.word, helper.WORD, os.getenv("FERRYBUS_TOKEN")]
        return TaskResult(data={"told": told})
"""
TASK_CONFIG = """
transfers:
  live:
    needs: dmz
    continuous: true
    source: {type: file, path: in, after: delete, quiet_for: 0}
    destination: {type: file, path: out}
routines:
  r:
    needs: dmz
    tasks:
      tell: {type: "tell:Tell", password: "{ECP:pw}", word: "${WORD}${NOTHING:-} $${é😀}"}
      wait: {type: "mine:Wait"}
      hang: {type: "mine:Spawn"}
"""


def private_files():
    return {path.name for path in Path("/dev/shm").glob("ferrybus-gateway-*/**/*") if path.is_file()}


async def ended(process):
    return (await asyncio.to_thread(process.communicate, timeout=60))[1]


@pytest.mark.slow
@pytest.mark.anyio
async def test_each_file_arrives_once_though_the_gateway_is_killed_in_mid_transfer(farm):
    farm.configure("""
transfers:
  t:
    needs: dmz
    retain: true
    source: {type: file, path: in, after: delete, quiet_for: 0}
    destination: {type: file, path: out}
""")
    sent, received = {f"{number}.txt": str(number) for number in range(24)}, []
    for name, text in sent.items():
        (farm.dmz / "in" / name).write_text(text)

    def receive():
        for path in farm.dmz.glob("out/*.txt"):
            received.append((path.name, path.read_text()))
            path.unlink()
        return received

    _, secret = await farm.token()
    first, performing = farm.gateway(secret), farm.perform("t")
    await farm.until(receive)
    first.kill()
    await ended(first)
    assert list((farm.dmz / "in").iterdir())
    ((name, seen),) = (await farm.log.marks(SEEN)).items()
    await farm.log.append([], marks={name: {**seen, "seen": seen["seen"] - 60}})  # to spare the wait
    assert (await performing).interrupted
    assert [each.state for each in await gateways(farm.log)] == ["silent"]
    receive()

    farm.gateway(secret)
    assert (await farm.perform("t")).state == "succeeded"
    assert sorted(receive()) == sorted(sent.items())
    assert list(farm.dmz.glob("*/*")) == []
    assert {each.headers["gateway"] for each in await farm.log.read(types=["file.delivered"])} == {"edge"}
    assert [each.state for each in await gateways(farm.log)] == ["serving"]
    assert (await asyncio.to_thread(farm.project.ferrybus, "verify")).code == 0


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_gateway_holds_a_file_that_has_grown_since_it_went(farm, tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        source = {"type": "sftp", **server.settings, "path": ".", "after": "delete", "quiet_for": "10ms"}
        transfer = {"needs": "dmz", "source": source, "destination": {"type": "file", "path": "out"}}
        farm.configure(json.dumps({"transfers": {"t": transfer}}))
        farm.gateway((await farm.token())[1])
        with (server.home / "a").open("wb", buffering=0) as producer:
            producer.write(b"the head")
            assert (await farm.perform("t")).state == "succeeded"
            producer.write(b" and the tail")
        assert (await farm.perform("t")).state == "failed"
    (held,) = await farm.log.read(types=["file.held"])
    assert "only a part of it went" in held.message


def test_a_gateway_may_write_every_event_that_a_run_does():
    code = "".join(path.read_text() for path in Path(vetting.__file__).parents[2].glob("transfer/**/*.py"))
    written = {name for name in EVENT_TYPES if f'"{name}"' in code} - {"content.downloaded"}  # by `fetch`
    written |= {getattr(FileEvent, name) for name in re.findall(r"FileEvent\.(\w+)", code)}
    assert "file.summarised" in written
    assert written - vetting._TRANSFER_TYPES == {"file.approved"}  # which only a person writes


@pytest.mark.anyio
async def test_a_gateway_does_tasks_and_watches_through_a_change_of_token_until_it_is_revoked(
    farm, monkeypatch
):
    project = farm.project
    monkeypatch.setenv("WORD", " a'\"${b} ")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"hunter2")))
    for arguments in (["init"], ["set", "pw"]):
        assert (await asyncio.to_thread(project.ferrybus, "secret", *arguments)).code == 0
    for name, text in {"tell": TELL, "helper": "WORD = 'helped'", "mine": TASKS}.items():
        project.write(f"plugins/{name}.py", text)
    farm.configure(TASK_CONFIG)
    old, secret = await farm.token()
    gateway = farm.gateway(secret, "--token-file", project.write("token", f"\ufeff{secret}\r\n"))
    stop_watch, stop_wait = asyncio.Event(), asyncio.Event()
    watching = farm.start(watch_on_gateway(farm.site.config, farm.site.storage, ["dmz"], "live", stop_watch))
    waiting, hanging = farm.perform("r", "wait", stop=stop_wait), farm.perform("r", "hang")

    result = await farm.perform("r", "tell")
    assert result.data == {"told": ["2retnuh", " a'\"${b}  ${é😀}", "helped", None]}, result
    (message,) = await farm.log.read(types=["task.message"])
    assert (message.headers["task"], message.headers["gateway"]) == ("tell", "edge")
    assert "tell.py" not in private_files()
    await farm.until(lambda: (project / "r.waits").exists() and (project / "pids").exists())

    project.write("token", (await farm.token())[1])
    await revoke_token(farm.log, old.id, "tester")
    (farm.dmz / "in/a.txt").write_text("a")
    await farm.until((farm.dmz / "out/a.txt").exists)
    stop_watch.set(), stop_wait.set()
    await watching
    assert "stopped on request" in (await waiting).message
    assert not hanging.done()

    await revoke_token(farm.log, "edge", "tester")
    said = await ended(gateway)
    assert "the new token is in use" in said
    assert "the server refuses the token" in said
    assert gateway.returncode == 2
    assert all(is_gone(int(pid)) for pid in (project / "pids").read_text().split())
    assert set(farm.executors) == {"the gateway edge"}


@pytest.mark.anyio
async def test_a_gateway_that_has_lost_the_server_kills_its_work(farm, tmp_path, monkeypatch):
    farm.project.write("plugins/mine.py", TASKS)
    farm.configure('routines: {r: {tasks: {hang: {type: "mine:Spawn", needs: dmz}}}}')
    (_, secret), said, pids = await farm.token(), [], farm.project / "pids"
    async with aclosing(open_client(farm.url, None, board.API)) as client:
        workshop = Workshop(farm.dmz, tmp_path / "private", {"url": farm.url, "ca_file": None}, Observer())
        farm.start(
            Agent(
                GatewaySession(client, lambda: secret, said.append), workshop, 1, asyncio.Event(), said.append
            ).run()
        )
        farm.perform("r", "hang")
        await farm.until(pids.exists)
        await farm.server.stop()
        monkeypatch.setattr(board, "LOST_AFTER", 0.2)
        await farm.until(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))
    assert "no word from the server for 0.2 s, so all work is stopped" in said


class Tunnel(socketserver.StreamRequestHandler):
    """An HTTP proxy that leads only to the server's port."""

    def handle(self):
        self.server.asked.append(self.rfile.readline().decode().split()[:2])
        while self.rfile.readline().strip():
            pass
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends = {far: self.request, self.request: far}
            while data := (end := select(ends, [], [])[0][0]).recv(2**16):
                ends[end].sendall(data)


@pytest.mark.slow
def test_a_service_sends_through_a_gateway_that_calls_it_by_https_through_a_proxy(project, tmp_path):
    authority = Certificate(tmp_path, "authority")
    own = Certificate(tmp_path, "server", authority)
    (dmz := tmp_path / "dmz").joinpath("in").mkdir(parents=True)
    project.write("xsl/main.xsl", STYLESHEET.format('<xsl:include href="../rule.xsl"/>'))
    project.write("rule.xsl", STYLESHEET.format(RULE.format("one")))
    project.write("bank.xml", "<bank><style>xsl/main.xsl</style></bank>")
    with Sshd(tmp_path / "sshd") as sshd, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        project.write("keys/bank_key", sshd.key_file.read_bytes())
        bank = sshd.settings | {"type": "sftp", "key_file": "keys/bank_key", "data_file": "bank.xml"}
        config = f"""
console: {{tls: {{certificate: {own.file}, key: {own.key_file}}}}}
connections:
  bank: {bank}
transfers:
  pay:
    needs: dmz
    source: {{type: file, path: in, after: delete, quiet_for: 0}}
    steps: [{{type: xslt, stylesheet: "{{CP:/bank/style}}"}}]
    destination: {{connection: bank}}
routines:
  r:
    tasks:
      wait: {{type: "mine:Wait", needs: dmz}}
"""
        served = Served(project, config, "--listen", "127.0.0.1:0")
        url = served.process.stdout.readline().split()[-1]
        proxy.asked, proxy.target, proxy.daemon_threads = [], int(url.strip("/").rpartition(":")[2]), True
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        secret = project.ferrybus("token", "create", "edge", "--gateway", "--capability", "dmz").out.strip()
        environment = {"FERRYBUS_TOKEN": secret, "HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_address[1]}"}
        gateway = project.start(
            "worker", "--server", url, "--ca-file", authority.file, "--folder", dmz, env=environment
        )

        (dmz / "in/a.xml").write_text("<a>file</a>")
        served.queue("pay")
        served.wait_for("run.finished", gateway="edge")
        assert (sshd.home / "a.xml").read_text() == "one file"
        project.write("rule.xsl", STYLESHEET.format(RULE.format("two")))
        version = served.wait_for("config.loaded", 2).data["version"]
        (dmz / "in/b.xml").write_text("<a>file</a>")
        served.queue("pay"), served.queue("r")
        served.wait_for("run.finished", 2)
        assert (sshd.home / "b.xml").read_text() == "two file"
        assert served.events("run.started")[-1].data["config_version"] == version
        assert "edge: gateway, serving; ferrybus" in project.ferrybus("worker", "list").out
        eventually(lambda: "bank_key" not in private_files())

        eventually((project / "r.waits").exists)
        os.kill(gateway.pid, signal.SIGTERM)
        eventually(lambda: "stopping" in gateway.stderr.readline())
        project.write("r.go")
        assert served.wait_for("routine.finished", routine="r").data["state"] == "succeeded"
        assert gateway.wait(60) == 0
        assert [each["kind"] for each in project.ferrybus("worker", "list", "--json").json] == ["node"]
        assert {tuple(each) for each in proxy.asked} == {("CONNECT", f"127.0.0.1:{proxy.target}")}
        proxy.shutdown()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("worker", "--server URL"),
        ("worker --server http://bus.invalid", "Use https://"),
        ("worker --server bus.invalid", "https://HOST"),
        ("worker --server https://127.0.0.1:1 --ca-file ferrybus.yaml", "holds no certificate"),
        ("worker --server http://127.0.0.1:1", "$FERRYBUS_TOKEN"),
        ("worker --server http://127.0.0.1:1 --token-file ferrybus.yaml", "one whole token"),
        ("token create edge --gateway", "Give it one"),
        ("token create edge --capability dmz", "--gateway"),
        ("token create edge --gateway --capability dmz --role admin", "no role"),
    ],
)
def test_wrong_usage_says_what_to_do(project, arguments, advice):
    project.configure()
    outcome = project.ferrybus(*arguments.split())
    assert (outcome.code, advice in outcome.err) == (2, True), outcome.err
