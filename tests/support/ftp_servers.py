"""FTP servers in threads of the test's process: aioftp's own, and a stand-in whose habits a test scripts."""

import asyncio
import os
import socket
import socketserver
import ssl
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path

import aioftp

from tests.support.certificates import Certificate

LOGIN = {"host": "127.0.0.1", "user": "acme", "password": "s3cret word", "tls": "none"}


class AioftpServer:
    """It has MLSD, but no FEAT, SIZE or NOOP. It trims names, and does not rename over a file."""

    def __init__(self, root="/", **options):
        user = aioftp.User(LOGIN["user"], LOGIN["password"], base_path=root)
        self._server = aioftp.Server([user], block_size=2**18, **options)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._server.start("127.0.0.1", 0), self._loop).result()
        self.settings = LOGIN | {"port": self._server.server_port}
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._server.close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Plain(socketserver.BaseRequestHandler):
    """One session with a server that has no EPSV, MLSD or `-a`, and one word for every refusal.

    A subclass changes a command by defining a method of its name, which returns the reply.
    """

    def handle(self):
        self.owner = self.server.owner
        self.cwd, self.offset, self.type, self.listener = self.owner.home, 0, "A", None
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.owner.sessions.append(self)
        try:
            with suppress(OSError):
                self.say(self.greet())
                while line := self.hear():
                    self.say(self.obey(*line.partition(" ")[::2]))
        finally:
            self.owner.sessions.remove(self)
            self.request.close()
            if self.listener:
                self.listener.close()

    def hear(self):
        line = b""
        while not line.endswith(b"\n") and (byte := self.request.recv(1)):
            line += byte
        self.owner.heard.append(text := os.fsdecode(line.removesuffix(b"\r\n")))
        return text

    def obey(self, verb, argument):
        try:
            return getattr(self, verb, lambda _: "502 What?")(argument)
        except OSError:
            return "550 No."

    def say(self, reply):
        if reply:
            self.request.sendall(os.fsencode(reply) + b"\r\n")

    def hang_up(self):
        socket.socket.shutdown(self.request, socket.SHUT_RDWR)

    def open_data(self):
        self.say("150 Go.")
        data = self.listener.accept()[0]
        data.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if isinstance(self.request, ssl.SSLSocket):
            return self.owner.context.wrap_socket(data, server_side=True)
        return data

    def send_data(self, content):
        with self.open_data() as data:
            data.sendall(content)  # and under TLS, no close_notify
        return "226 Done."

    def send_lines(self, lines):
        return self.send_data(b"".join(os.fsencode(line) + b"\r\n" for line in lines))

    def receive_data(self, file):
        with self.open_data() as data:
            while piece := data.recv(2**20):
                file.write(piece)
        return "226 Done."

    def names(self, argument):
        return sorted(os.listdir(self.cwd / argument))

    def long_line(self, path):
        found = path.lstat()
        return f"{stat.filemode(found.st_mode)} 1 a b {found.st_size:8} Jan  1  2020 {path.name}"

    def greet(self):
        return "220-Welcome\r\n123 Main Street\r\n220 Ready."

    def AUTH(self, _):
        self.say("234 Go.")
        self.request = self.owner.context.wrap_socket(self.request, server_side=True)

    def USER(self, _):
        return "331 Password?"

    def PASS(self, password):
        return "230 In." if password == LOGIN["password"] else f"530 {password} is wrong."

    def NOOP(self, _):
        return "200 Yes."

    PBSZ = PROT = SITE = NOOP

    def TYPE(self, letter):
        self.type = letter
        return "200 Yes."

    def PWD(self, _):
        return f'257 "{self.cwd}"'

    def CWD(self, path):
        os.listdir(self.cwd / path)
        self.cwd /= path
        return "250 Yes."

    def PASV(self, _):
        if self.listener:
            self.listener.close()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(10)
        port = self.listener.getsockname()[1]
        return f"227 Passive 127,0,0,9,{port >> 8},{port & 255}"  # as from behind NAT

    def REST(self, offset):
        self.offset = int(offset)
        return "350 Go."

    def LIST(self, argument):
        return self.send_lines([self.long_line(self.cwd / name) for name in self.names(argument)])

    def NLST(self, argument):
        return self.send_lines(self.names(argument))

    def SIZE(self, path):
        is_known = self.type == "I" and (self.cwd / path).is_file()
        return f"213 {(self.cwd / path).stat().st_size}" if is_known else "550 No."

    def MDTM(self, path):
        return "213 " + time.strftime("%Y%m%d%H%M%S", time.gmtime((self.cwd / path).stat().st_mtime))

    def RETR(self, path):
        offset, self.offset = self.offset, 0
        return self.send_data((self.cwd / path).read_bytes()[offset:])

    def STOR(self, path):
        offset, self.offset = self.offset, 0
        with (self.cwd / path).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            return self.receive_data(file)

    def APPE(self, path):
        with (self.cwd / path).open("ab") as file:
            return self.receive_data(file)

    def RNFR(self, path):
        self.renamed = self.cwd / path
        return "350 Go."

    def RNTO(self, path):
        self.renamed.replace(self.cwd / path)
        return "250 Yes."

    def DELE(self, path):
        (self.cwd / path).unlink()
        return "250 Yes."

    def MKD(self, path):
        (self.cwd / path).mkdir()
        return "257 Yes."


class StandIn:
    """`with StandIn(folder, Habits) as server:` notes every command in `server.heard`."""

    def __init__(self, folder, habits=Plain, *, tls=False):
        self.home = Path(folder, "home")
        self.home.mkdir(parents=True, exist_ok=True)
        self.heard, self.sessions = [], []
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), habits)
        self._server.daemon_threads = True
        self._server.owner = self
        self.settings = LOGIN | {"port": self._server.server_address[1]}
        if tls:
            certificate = Certificate(folder, "stand-in")
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.context.load_cert_chain(certificate.file, certificate.key_file)
            self.settings |= {"tls": "explicit", "fingerprint": certificate.fingerprint}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,)).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        self.drop_sessions()

    def drop_sessions(self):
        for session in list(self.sessions):
            with suppress(OSError):
                session.hang_up()

    def commands(self, verb):
        return [line for line in self.heard if line.startswith(verb)]
