import asyncio
import json
import re
import select
import socket
import ssl
import threading
import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import ValidationError

from ferrybus.log_addins import CannotHandle, Event, SettingError, Unavailable
from ferrybus.log_addins.webhook import Webhook, WebhookSettings
from tests.support.certificates import Certificate
from tests.support.servers import free_port

pytestmark = pytest.mark.anyio

EVENTS = [Event(type="log.message", message=f"määrä {n}", source="my billing/1") for n in range(5)]
IDS = [event.id for event in EVENTS]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        answer = self.server.answers.pop(0) if self.server.answers else 204
        if answer is refuse_unread:
            return answer(self)
        self.content = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, self.content, self.client_address))
        return answer(self) if callable(answer) else self.reply(answer)

    def do_CONNECT(self):
        self.server.requests.append(self.path)
        if self.server.answers:
            return self.reply(self.server.answers[0])
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as far, suppress(OSError):
            self.reply(200, b"")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        self.close_connection = True
        return None

    def reply(self, status, body=None):
        """As rude as servers come: it quotes the request everywhere."""
        echo = f"{self.path} {self.headers['Authorization']}"
        body = echo.encode() * (status != 204) if body is None else body
        head = f"HTTP/1.1 {status} {echo}\r\nLocation: {self.path}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)

    def log_message(self, *arguments):
        pass


def refuse_unread(handler):
    handler.reply(413)
    handler.close_connection = True


def accept_and_hang_up(handler):
    handler.reply(200)
    handler.close_connection = True


def endless(start, piece, pause):
    def answer(handler):
        handler.close_connection = True
        with suppress(OSError):
            handler.wfile.write(start)
            while not select.select([handler.connection], [], [], pause)[0]:
                handler.wfile.write(piece)

    return answer


class Receiver(ThreadingHTTPServer):
    def __init__(self, answers, certificate):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers, self.requests = list(answers), []
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}/hook?key=hush"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.file, certificate.key_file)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.005,)).start()

    def ids(self):
        return [content["id"] for _, _, content, _ in self.requests]

    def connections(self):
        return len({client for *_, client in self.requests})


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def receiver(stack):
    def start(*answers, certificate=None):
        server = stack.enter_context(Receiver(answers, certificate))
        stack.callback(server.shutdown)
        return server

    return start


@pytest.fixture
def webhook(stack, tmp_path):
    def make(url, **settings):
        usual = {"url": url, "headers": {"Authorization": "Bearer hush"}}
        addin = Webhook(WebhookSettings.parse(usual | settings, tmp_path))
        stack.callback(addin.close)
        return addin

    return make


async def fails(addin, kind, message, events=EVENTS):
    with pytest.raises(kind, match=message) as caught:
        await addin.handle(events)
    told = "".join(traceback.format_exception(caught.value.with_traceback(None)))
    assert "hush" not in told
    assert addin.settings.proxy or "127.0.0.1" not in told


async def test_each_event_is_a_structured_cloud_event_on_one_connection(receiver, webhook):
    server = receiver(200, 202)
    addin = webhook(server.url)
    await addin.handle(EVENTS[:3])
    await addin.handle(EVENTS[3:])
    assert (server.ids(), server.connections()) == (IDS, 1)
    path, headers, content, _ = server.requests[0]
    assert (path, headers["Authorization"]) == ("/hook?key=hush", "Bearer hush")
    assert headers["Content-Type"] == "application/cloudevents+json; charset=utf-8"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z", content.pop("time"))
    assert content == {
        "specversion": "1.0",
        "id": IDS[0],
        "source": "/my%20billing%2F1",
        "type": "ferrybus.log.message",
        "level": "info",
        "datacontenttype": "application/json",
        "data": EVENTS[0].as_json(),
    }


async def test_a_files_name_is_the_subject_in_characters_that_cloud_events_allow(receiver, webhook):
    server = receiver()
    await webhook(server.url).handle([replace(EVENTS[0], headers={"file": "ä\t\udcff"})])
    content = server.requests[0][2]
    assert (content["subject"], content["data"]["headers"]["file"]) == ("ä\\t\\xff", "ä\t\\xff")


async def test_batch_mode_sends_an_array(receiver, webhook):
    server = receiver()
    addin = webhook(server.url, mode="batch")
    for batch in (EVENTS[:1], EVENTS, EVENTS):
        await addin.handle(batch)
    assert [[each["id"] for each in request[2]] for request in server.requests] == [IDS[:1], IDS[1:]]
    assert server.requests[0][1]["Content-Type"] == "application/cloudevents-batch+json; charset=utf-8"


@pytest.mark.parametrize(
    ("kind", "statuses"),
    [
        (Unavailable, [301, 302, 307, 308, 401, 403, 404, 405, 408, 429, 500, 503, 599]),
        (CannotHandle, [400, 409, 413, 415, 422]),
    ],
)
async def test_the_status_tells_an_outage_from_a_bad_event(receiver, webhook, kind, statuses):
    server = receiver(*statuses)
    addin = webhook(server.url)
    for status in statuses:
        await fails(addin, kind, f"answered {status}")
    assert server.ids() == IDS[:1] * len(statuses)


async def test_what_was_accepted_is_sent_again_only_by_a_replay(receiver, webhook):
    server = receiver(200, 200, 503)
    addin = webhook(server.url)
    await fails(addin, Unavailable, "503")
    await addin.handle(EVENTS[:1])
    await addin.handle(EVENTS)
    addin.rewind(5)
    await addin.handle(EVENTS[4:])
    assert server.ids() == [*IDS[:3], *IDS[2:], IDS[4]]


@pytest.mark.parametrize("secure", [False, True])
async def test_a_connection_that_the_server_closed_is_replaced(receiver, webhook, tmp_path, secure):
    certificate = Certificate(tmp_path, "own")
    server = receiver(*[accept_and_hang_up] * 5, certificate=secure and certificate)
    await webhook(server.url, ca_file=certificate.file).handle(EVENTS)
    assert (server.ids(), server.connections()) == (IDS, 5)


async def test_a_refusal_before_the_body_is_read_is_heard(receiver, webhook):
    addin = webhook(receiver(refuse_unread).url)
    await fails(addin, CannotHandle, "413", [replace(EVENTS[0], message="x" * 20_000_000)])


async def test_an_endless_answer_is_not_read(receiver, webhook):
    server = receiver(endless(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999999\r\n\r\n", b"x" * 9999, 0))
    await webhook(server.url).handle(EVENTS)
    assert (server.ids(), server.connections()) == (IDS, 2)


@pytest.mark.parametrize("piece", [b"", b"x"])
async def test_a_silent_or_trickling_server_times_out(receiver, webhook, piece):
    addin = webhook(receiver(endless(b"HTTP/1.1 200 ", piece, 0.01)).url, timeout="200ms")
    await fails(addin, Unavailable, "did not answer in 0.2 s")


async def test_a_cancelled_post_hangs_up_and_the_next_one_works(receiver, webhook):
    asked, hung_up = threading.Event(), threading.Event()

    def silence(handler):
        asked.set()
        endless(b"", b"", 60)(handler)
        hung_up.set()

    server = receiver(204, silence)
    addin = webhook(server.url)
    posting = asyncio.create_task(addin.handle(EVENTS))
    assert await asyncio.to_thread(asked.wait, 20)
    posting.cancel()
    assert await asyncio.to_thread(hung_up.wait, 20)
    await addin.handle(EVENTS)
    assert server.ids() == [*IDS[:2], *IDS[1:]]


async def test_an_interim_answer_is_passed_over(receiver, webhook):
    server = receiver(
        lambda handler: (handler.wfile.write(b"HTTP/1.1 103 Hints\r\n\r\n"), handler.reply(200))
    )
    await webhook(server.url).handle(EVENTS)
    assert (server.ids(), server.connections()) == (IDS, 1)


async def test_other_faults_are_explained_without_the_address(receiver, webhook):
    await fails(webhook(f"http://127.0.0.1:{free_port()}/hush"), Unavailable, "Connection refused")
    await fails(webhook(receiver(endless(b"hush\r\n", b"", 1)).url), Unavailable, "not HTTP")
    await fails(webhook("${NO_SUCH_HOOK}"), Unavailable, "NO_SUCH_HOOK is not set")


async def test_a_certificate_must_be_trusted_and_for_the_host(receiver, webhook, tmp_path):
    authority = Certificate(tmp_path, "authority")
    server = receiver(certificate=Certificate(tmp_path, "good", authority))
    await fails(webhook(server.url), Unavailable, "certificate was refused.*'ca_file'")
    await webhook(server.url, ca_file="authority.pem").handle(EVENTS)
    assert (server.ids(), server.connections()) == (IDS, 1)
    impostor = receiver(certificate=Certificate(tmp_path, "other", authority, host="other.example"))
    await fails(webhook(impostor.url, ca_file="authority.pem"), Unavailable, "for another host")
    assert impostor.requests == []


async def test_only_a_configured_proxy_is_used(receiver, webhook, monkeypatch, tmp_path):
    certificate = Certificate(tmp_path, "own")
    server, proxy = receiver(certificate=certificate), receiver()
    for name in ("https_proxy", "HTTPS_PROXY", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")
    await webhook(server.url, ca_file="own.pem").handle(EVENTS[:1])
    assert proxy.requests == []
    through = {"type": "http", "host": "127.0.0.1", "port": proxy.server_port}
    await webhook(server.url, ca_file="own.pem", proxy=through).handle(EVENTS[1:])
    assert (server.ids(), proxy.requests) == (IDS, [f"127.0.0.1:{server.server_port}"])


async def test_a_login_that_the_proxy_refused_is_not_repeated_before_a_pause(receiver, webhook, monkeypatch):
    proxy = receiver(407)
    addin = webhook(receiver().url, proxy={"type": "http", "host": "127.0.0.1", "port": proxy.server_port})
    for _ in range(2):
        await fails(addin, Unavailable, "refused the login")
    assert len(proxy.requests) == 1
    monkeypatch.setattr("ferrybus.endpoints.Endpoint.login_pause", 0)
    with suppress(Unavailable):
        await addin.handle(EVENTS[:1])
    assert len(proxy.requests) == 2


async def test_a_url_is_taken_as_typed_and_a_changed_secret_file_at_once(receiver, webhook, tmp_path):
    server = receiver()
    addin = webhook("${file:url}", headers={})
    for event, tail in zip(EVENTS, ["/ä b%20?q=1#part", ""], strict=False):
        (tmp_path / "url").write_text(f"HTTP://me:p%40ss@127.0.0.1:{server.server_port}{tail}\n")
        await addin.handle([event])
    assert [request[0] for request in server.requests] == ["/%C3%A4%20b%20?q=1", "/"]
    assert server.requests[0][1]["Authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "hush.example/hook"},
        {"url": "ftp://hush.example"},
        {"url": "https://host.example:hush/"},
        {"url": "https://host.example/\nhush"},
        {"headers": {"X-Key": "hush\r\nX-Other: 1"}},
        {"ca_file": "missing.pem"},
    ],
)
def test_check_names_a_bad_setting_without_quoting_it(webhook, settings):
    with pytest.raises(SettingError) as caught:
        webhook(**{"url": "https://host.example"} | settings).check()
    assert [caught.value.key] == list(settings)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("name", ["Content-Length", "X-Key:", "X Key"])
def test_a_header_that_would_break_the_request_is_refused(webhook, name):
    with pytest.raises(ValidationError):
        webhook("https://host.example", headers={name: "1"})
