import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.servers import wait_until


@pytest.fixture
def pinged():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/token-1234"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_heartbeat_stops_while_mail_is_stuck(site, pinged, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{pinged.server_port}")  # it would see the whole URL
    site.configure(heartbeat=pinged.url)
    site.ferrybus("monitor", "--dry-run")
    site.monitor()
    assert pinged.paths == ["/token-1234"]
    site.server.answers = {"DATA": "451 later"}
    site.log("trouble")
    site.ferrybus("monitor")
    assert len(pinged.paths) == 1
    site.server.answers = {}
    site.monitor()
    assert len(pinged.paths) == 2


def test_the_heartbeat_stops_when_another_monitor_has_found_the_server_down(site, pinged):
    site.configure(monitors={"busy": {}, "idle": {"filter": "false", "heartbeat": pinged.url}})
    site.server.answers = {"MAIL": "451 busy"}
    site.log("trouble")
    assert (site.ferrybus("monitor").code, pinged.paths) == (1, [])


def test_the_heartbeat_follows_no_redirect_and_keeps_its_url_secret(site, pinged):
    site.configure(heartbeat=pinged.url)
    pinged.status = 302
    outcome = site.ferrybus("monitor")
    assert (outcome.code, pinged.paths) == (1, ["/token-1234"])
    assert "answered 302" in outcome.err
    assert "token" not in f"{outcome}{site.events()}"


def test_the_service_retries_keeps_its_interval_and_lets_monitor_work_beside_it(site, pinged):
    site.configure(
        monitors={
            "slow": {"to": "slow@example.com", "least_interval": "1h"},
            "quick": {"to": "quick@example.com", "least_interval": 0, "heartbeat": pinged.url},
        }
    )

    def got(who):
        mails = [mail for mail in site.mails if mail.recipients == [f"{who}@example.com"]]
        return [[word for word in ("one", "two", "three") if f"> {word}" in mail.text] for mail in mails]

    site.server.answers = {"MAIL": "451 busy"}
    site.log("one")
    service = site.project.start("serve", "--without", "console")
    assert "451 busy" in service.stderr.readline()
    site.server.answers = {}
    wait_until(lambda: got("slow") and got("quick"), "the retry")
    for number, word in enumerate(("two", "three"), 2):
        site.log(word)
        wait_until(lambda number=number: len(got("quick")) == number, "the next mail")
    assert got("slow") == [["one"]]
    wait_until(lambda: pinged.paths, "the heartbeat")
    site.monitor()
    assert (got("slow"), got("quick")) == ([["one"], ["two", "three"]], [["one"], ["two"], ["three"]])
    service.terminate()
    assert service.wait() == 0
