import json
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ferrybus import LogClient
from ferrybus.bus.client.sink import wait_for
from ferrybus.foundation.errors import UsageError
from tests.support.certificates import Certificate
from tests.support.console import ServedConsole


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("FERRYBUS_TOKEN", "FERRYBUS_CA_FILE"):
        monkeypatch.delenv(name, raising=False)


class Front(BaseHTTPRequestHandler):
    """Stands in for a proxy, which answers as its server's `answer` says."""

    def do_POST(self):
        count = self.rfile.read(int(self.headers["Content-Length"])).count(b"\n")
        self.server.seen.add((self.path, self.headers["Authorization"]))
        status, body = self.server.answer or (200, json.dumps({"accepted": count}))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def front(tmp_path):
    certificate, context = Certificate(tmp_path, "front"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.file, certificate.key_file)
    with HTTPServer(("127.0.0.1", 0), Front) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.seen, server.answer, server.ca_file = set(), None, certificate.file
        server.place = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def problem_of(address, **options):
    with LogClient(address, linger=0, **options) as log:
        log.send("kept")
        assert wait_for(lambda: log.backlog().problem, 20)
        assert log.backlog().events == 1
        return log.backlog().problem


@pytest.mark.slow
def test_events_wait_while_the_token_is_refused_and_arrive_in_order_with_a_good_one(project):
    project.write("ferrybus.yaml", "addins: {}")
    served = ServedConsole(project)
    problem = problem_of(served.url, token="hunter2")
    assert "token was refused" in problem
    assert "hunter2" not in problem
    with LogClient(served.url, token=served.token("--scope", "events")) as log:
        for number in range(1500):
            log.send(str(number))
        assert log.wait_until_delivered(30)
    served.stop()
    events = project.ferrybus("events", "--all", "--json", "--filter", 'Type = "log.message"').json
    assert [each["message"] for each in events] == ["kept", *map(str, range(1500))]
    assert all("robot" in each["data"]["sent_by"] for each in events)


@pytest.mark.parametrize(
    "form",
    ["https://{}", "https://{}/api/events?token=hunter2", "HTTPS://hunter2@{}/", "https://me:hunter2@{}"],
)
def test_the_token_comes_from_the_address_or_else_the_environment(front, form, monkeypatch):
    monkeypatch.setenv("FERRYBUS_TOKEN", "other" if "hunter2" in form else "hunter2\n")
    monkeypatch.setenv("FERRYBUS_CA_FILE", front.ca_file)
    with LogClient(form.format(front.place)) as log:
        log.send("a")
        assert log.wait_until_delivered(20)
        assert repr(log) == f"<LogClient for https://{front.place}/api/events>"
    assert front.seen == {("/api/events", "Bearer hunter2")}


def test_sending_loads_no_heavy_library(front):
    code = "import sys, ferrybus; log = ferrybus.LogClient(sys.argv[1]); log.send('a')\n"
    code += "assert log.wait_until_delivered(20); log.close(); print(*sys.modules)"
    address = f"https://{front.place}?token=hunter2&ca_file={front.ca_file}"
    loaded = subprocess.check_output([sys.executable, "-c", code, address], text=True).split()
    assert not {"pydantic", "asyncio"} & set(loaded)


def test_a_server_that_is_not_trusted_gets_no_token(front):
    assert "ca_file" in problem_of(f"https://{front.place}", token="hunter2")
    assert not front.seen


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((307, ""), "redirect"),
        ((200, "<p>Log in"), "no answer of ferrybus"),
        ((500, '{"error": "hunter2?"}'), "500"),
    ],
)
def test_only_the_services_own_yes_takes_events_from_the_spool(front, answer, cause):
    front.answer = answer
    problem = problem_of(f"https://{front.place}?ca_file={front.ca_file}", token="hunter2")
    assert cause in problem
    assert "hunter2" not in problem
    assert {path for path, _ in front.seen} == {"/api/events"}


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("http://bus.invalid?token=hunter2", "except on loopback"),
        ("https://127.0.0.1", "token is missing"),
        ("https://127.0.0.1?tokn=hunter2", "address is wrong"),
        ("https://127.0.0.1&token=hunter2", "address is wrong"),
        ("https://127.0.0.1/token=hunter2", "address is wrong"),
        ("https://127.0.0.1?token=hunter2%0Ax", "characters"),
        ("https://127.0.0.1?token=hunter2&ca_file=none.pem", "ca_file"),
    ],
)
def test_a_wrong_address_is_refused_before_any_connection(address, cause, spools):
    with pytest.raises(UsageError, match=cause) as refusal:
        LogClient(address)
    assert "hunter2" not in str(refusal.value)
    assert not spools.exists()
