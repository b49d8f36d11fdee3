import os
import pty
import socket
import ssl

import httpx
import pytest

from ferrybus.config.sections.console import Address
from ferrybus.console.server import CannotListen, ConsoleServer
from ferrybus.service.serve.serving import Service
from ferrybus.service.storage.opening import open_storage
from tests.support.certificates import Certificate


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{listen: '0.0.0.0:1'}", "add 'tls: {certificate: FILE, key: FILE}', or 'trusted_proxies"),
        ("{listen: 8642}", "write HOST:PORT"),
        ("{trusted_proxies: 0.0.0.0/0}", "would trust everyone"),
        ("{url: 'http://bus.example'}", "starts with https://"),
        ("{url: 'https://example.com/bus'}", "without a path"),
        ("{tls: {certificate: no.pem, key: no.key}}", "no.pem. Check the path"),
        ("{oidc: {issuer: 'https://a.example', client_id: a, roles: {admin: a}}}", "Add 'url'"),
    ],
)
def test_a_mistake_in_the_section_is_named(project, text, message):
    assert message in project.mistake(f"console: {text}")


@pytest.mark.anyio
async def test_a_taken_address_is_an_error_only_if_it_was_asked_for(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address, said = Address(*taken.getsockname()), []
        config = project.load("console: {editing: false}")
        vars(config.console)["listen"] = str(address)  # as if this were the default
        async with open_storage(config.home, create=True) as storage:
            service = Service(config, storage, "node", (), said.append)
            await ConsoleServer(service, "node", None, said.append).bind()
            assert "goes on without the console" in said.pop()
            explicit = Service(
                project.load(f"console: {{listen: '{address}'}}"), storage, "node", (), said.append
            )
            for server in (
                ConsoleServer(explicit, "node", None, print),
                ConsoleServer(service, "node", address, print),
            ):
                with pytest.raises(CannotListen, match="already in use"):
                    await server.bind()


def test_the_service_serves_tls_and_stops_with_a_request_under_way(project):
    certificate = Certificate(project.folder, "bus")
    project.write("ferrybus.yaml", "console: {tls: {certificate: bus.pem, key: bus.key}}")
    token = project.ferrybus("token", "create", "robot").out.strip()
    service = project.start(
        "serve", "--listen", "127.0.0.1:0", "--without", "scheduler", "--without", "continuous"
    )
    _, address, hint = (service.stdout.readline() for _ in range(3))
    assert "`ferrybus user setup`" in hint
    trust = ssl.create_default_context(cafile=certificate.file)
    with httpx.Client(base_url=address.split()[-1], verify=trust, timeout=60, trust_env=False) as client:
        assert "Secure" in client.get("/login").headers["set-cookie"]
    plain = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    with trust.wrap_socket(plain, server_hostname="127.0.0.1") as unfinished:
        head = (
            f"Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: 9\r\nExpect: 100-continue"
        )
        unfinished.sendall(
            f"POST /api/events HTTP/1.1\r\nContent-Type: application/json\r\n{head}\r\n\r\n".encode()
        )
        assert unfinished.recv(100).startswith(b"HTTP/1.1 100")
        service.terminate()
        out, err = service.communicate(timeout=20)  # the request would have 30 s
    assert (service.returncode, out, "Traceback" in err) == (0, "", False)


def test_a_terminal_gets_the_setup_link(project):
    project.write("ferrybus.yaml", "service: {roles: console}")
    ours, its = pty.openpty()
    project.start("serve", "--listen", "127.0.0.1:0", stdout=its)
    os.close(its)
    with open(ours) as terminal:
        _, address, link = (terminal.readline().split()[-1] for _ in range(3))
    assert link.startswith(f"{address}/setup#")
