"""A partner's API: a small application that can be told to misbehave, behind a real nginx with TLS."""

import socket
import threading
import uuid
from contextlib import ExitStack, suppress
from email import message_from_bytes, policy
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from tests.support.certificates import Certificate
from tests.support.nginx import running_nginx
from tests.support.servers import free_port
from tests.support.world import Folder


class Request(NamedTuple):
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def parts(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        return list(message_from_bytes(head + self.body, policy=policy.HTTP).iter_parts())

    @property
    def file(self):
        if self.headers.get_content_maintype() == "multipart":
            return self.parts[-1].get_filename(), self.parts[-1].get_payload(decode=True)
        return self.headers.get_filename(), self.body


class Then(NamedTuple):
    """What to do with one request. Without a status, it hangs up."""

    status: int | None = None
    headers: dict = {}  # noqa: RUF012
    body: bytes = b""
    takes: bool = False  # the file, first


class Inbox(Folder):
    """One path of the API, as a world's destination. It keeps what it takes on disk, for killed runs to see."""

    def __init__(self, path, settings):
        self.path, self.settings = path, settings
        path.mkdir(parents=True, exist_ok=True)

    def names(self):
        return [path.name for path in sorted(self.path.glob("*/*"))]

    def taken(self):
        return [(path.name, path.read_bytes()) for path in sorted(self.path.glob("*/*"))]

    def take(self, name):
        found = next(path for path in sorted(self.path.glob("*/*")) if path.name == name)
        return super().take(found.relative_to(self.path))


class Api(ThreadingHTTPServer):
    """`direct` is the application's own URL, and `url` that of nginx. Under /dav/, nginx serves `files` itself."""

    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.files = Path(folder), Path(folder, "dav")
        self.files.mkdir()
        self.authority = Certificate(folder, "authority")
        self.port, self.mutual_port = free_port(), free_port()
        self.direct, self.url = f"http://127.0.0.1:{self.server_port}", f"https://127.0.0.1:{self.port}"
        self.inboxes, self.keys, self.lock = {}, set(), threading.Lock()
        self.reset()

    def reset(self):
        self.expecting = None  # in place of 100 Continue: a status, or "silence"
        self.script, self.requests, self.usually, self.hangs_up_unannounced = [], [], None, False

    def __enter__(self):
        self.certificate = own = Certificate(self.folder, "nginx", self.authority, days=20)
        common = f"""ssl_certificate {own.file}; ssl_certificate_key {own.key_file}; client_max_body_size 0;
            ssl_protocols TLSv1.2 TLSv1.3;
            location / {{ proxy_pass {self.direct}; }}
            location /small/ {{ client_max_body_size 1k; proxy_pass {self.direct}; }}
            location /dav/ {{ root {self.folder}; dav_methods PUT; }}"""
        site = f"""server {{ listen 127.0.0.1:{self.port} ssl; {common} }}
            server {{ listen 127.0.0.1:{self.mutual_port} ssl; {common}
                ssl_client_certificate {self.authority.file}; ssl_verify_client on; }}"""
        self._stack = ExitStack()
        self._stack.enter_context(running_nginx(self.folder, self.port, site))
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stack.close()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed."""

    def settings(self, path, *, direct=False):
        way = (
            {"url": self.direct + path}
            if direct
            else {"url": self.url + path, "ca_file": self.authority.file}
        )
        return {"type": "http"} | way

    def inbox(self, path, *, direct=False, suffix="", **settings):
        name = uuid.uuid4().hex
        self.inboxes[name] = Inbox(path, self.settings(f"/{name}{suffix}", direct=direct) | settings)
        return self.inboxes[name]

    def take(self, request):
        """It honours the key only if the inbox's settings say so."""
        inbox = self.inboxes[request.target.split("/")[1].partition("?")[0]]
        with self.lock:
            key = request.headers["Idempotency-Key"]
            if not (inbox.settings.get("idempotent") and key in self.keys):
                name, content = request.file
                inbox.put(f"{uuid.uuid4()}/{name}", content)
            self.keys.add(key)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_expect_100(self):
        if isinstance(status := self.server.expecting, int):
            self.send_error(status)
            return False
        return bool(status) or super().handle_expect_100()

    def do_POST(self):
        api, length = self.server, int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        self.close_connection = True
        if len(request.body) < length:
            return
        with api.lock:
            api.requests.append(request)
            then = (
                api.script.pop(0) if api.script else api.usually or Then(201, body=b'{"id": 17}', takes=True)
            )
        if then.takes:
            api.take(request)
        if not then.status:
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)
            return
        self.send_response(then.status)
        for name, value in ({"Content-Length": len(then.body)} | then.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(then.body)
        self.close_connection = api.hangs_up_unannounced or "Content-Length" in then.headers

    do_GET = do_PUT = do_HEAD = do_OPTIONS = do_POST

    def log_message(self, *arguments):
        pass
