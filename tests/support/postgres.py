"""A real PostgreSQL server on loopback."""

import copy
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.certificates import Certificate
from tests.support.servers import free_port, skip_or_fail, wait_until


class Postgres:
    """`with Postgres() as server:`. Within that, `stop` and `start` keep the data and the port.

    It takes connections with and without TLS. By default it does not sync, which only a power cut could tell.
    """

    host, user, password = "127.0.0.1", "acme", "correct-horse-battery"

    def __init__(self, *, fsync=False):
        self._fsync = "on" if fsync else "off"
        found = sorted(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[4])
        )
        if not found:
            skip_or_fail("initdb is not installed (Debian package postgresql)")
        self._bin, self.port, self._process = found[-1].parent, free_port(), None
        self._numbers = itertools.count(1)
        # It refuses to run as root, and another account cannot enter pytest's folders.
        self._account = (
            {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        )

    def __enter__(self):
        self._folder = folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        try:
            authority = Certificate(folder, "authority")
            self.ca_file, self._certificate = authority.file, Certificate(folder, "server", authority)
            os.chmod(self._certificate.key_file, 0o600)
            (folder / "password").write_text(self.password)
            for path in [folder, *folder.iterdir()] if self._account else ():
                shutil.chown(path, "nobody", "nogroup")
            options = [
                "--no-sync",
                "--auth=scram-sha-256",
                "--pwfile=password",
                "--encoding=UTF8",
                "--locale=C",
            ]
            command = [self._bin / "initdb", "-D", "data", "-U", self.user, *options]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **self._account)
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def start(self):
        settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": self._fsync,
            "shared_buffers": "16MB",
            "ssl": "on",
            "ssl_cert_file": self._certificate.file,
            "ssl_key_file": self._certificate.key_file,
        }
        command = [
            self._bin / "postgres",
            "-D",
            "data",
            *(f"--{key}={each}" for key, each in settings.items()),
        ]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, stdout=log, stderr=log, **self._account
            )
        wait_until(self._answers, "PostgreSQL")
        return self

    def stop(self, *, crash=False):
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    @contextmanager
    def standby(self):
        """A second server that follows this one, until it is promoted."""
        other = copy.copy(self)
        other.port, other._process, other._folder = free_port(), None, self._folder / "standby"
        other._folder.mkdir()
        if self._account:
            shutil.chown(other._folder, "nobody", "nogroup")
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-d", self.url("")]
        command = [self._bin / "pg_basebackup", "-D", "data", *options]
        try:
            subprocess.run(command, cwd=other._folder, check=True, **self._account)
            yield other.start()
        finally:
            other.__exit__()

    def program(self, name):
        return self._bin / name

    def new_database(self):
        """The name of an empty one."""
        self.query("postgres", f"CREATE DATABASE {(name := f'test{next(self._numbers)}')}")
        return name

    def url(self, database):
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def query(self, database, sql):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True, sslmode="disable") as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def _answers(self):
        import psycopg

        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            return self.query("postgres", "SELECT 1")
        except psycopg.OperationalError:
            return False
