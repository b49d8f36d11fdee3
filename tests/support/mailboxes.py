"""A real `ferrybus serve` with mailboxes, and the clients that partners use."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager

import paramiko
from argon2 import PasswordHasher

from ferrybus.config.home import Home
from ferrybus.service.mailboxes.logins import token_hash
from ferrybus.service.storage.opening import open_storage
from tests.support.certificates import Certificate
from tests.support.project import COMMAND
from tests.support.servers import free_port, require_program, wait_for_port
from tests.support.service import eventually
from tests.support.sshd import make_key

PASSWORD = "correct horse battery"
_PASSWORD_HASH = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(PASSWORD)


class Site:
    """Each account has the folders `NAME/in` and `NAME/out`, the key `NAME.key`, and the token `token-NAME`."""

    def __init__(self, folder, accounts, **sections):
        self.folder, self.port, self.https_port = folder.resolve(), free_port(), free_port()
        self.file = self.folder / "ferrybus.yaml"
        self.certificate = Certificate(self.folder, "server")
        mailboxes = {
            "sftp": f"127.0.0.1:{self.port}",
            "https": f"127.0.0.1:{self.https_port}",
            "tls": {"certificate": self.certificate.file, "key": self.certificate.key_file},
            "accounts": {},
        }
        self.config = sections | {"mailboxes": mailboxes | sections.get("mailboxes", {})}
        self.accounts = self.config["mailboxes"]["accounts"]
        for name, settings in accounts.items():
            self.add(name, **settings)
        self.save()

    def __truediv__(self, name):
        return self.folder / name

    def add(self, name, **settings):
        make_key(self / f"{name}.key")
        logins = {"password_hash": _PASSWORD_HASH, "token_hashes": token_hash(f"token-{name}")}
        own = {"in": f"{name}/in", "out": f"{name}/out", "public_keys": f"{name}.key.pub"}
        self.accounts[name] = own | logins | settings

    def save(self):
        (self / "draft").write_text(json.dumps(self.config, indent=1))
        (self / "draft").replace(self.file)

    def start(self, *arguments):
        arguments = arguments or ("--without", "console")
        with (self / "output").open("ab") as output:
            command = [COMMAND, "serve", *arguments]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        wait_for_port(self.https_port, self.process)
        return self

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in (output := (self / "output").read_text()), output

    def kill(self):
        self.process.kill()
        self.process.wait()

    def events(self, kind, **headers):
        async def read():
            async with open_storage(Home(self / ".ferrybus"), create=False) as storage:
                return [each async for each in storage.log.read_all(types=[kind])]

        return [each for each in asyncio.run(read()) if headers.items() <= each.headers.items()]

    def wait_for(self, kind, **headers):
        return eventually(lambda: self.events(kind, **headers))[-1]

    def names(self, folder):
        return sorted(os.listdir(self / folder))

    @contextmanager
    def paramiko(self, account, password=None):
        with paramiko.Transport(("127.0.0.1", self.port)) as transport:
            key = None if password else paramiko.Ed25519Key(filename=self / f"{account}.key")
            transport.connect(username=account, password=password, pkey=key)
            yield paramiko.SFTPClient.from_transport(transport)

    def ssh_options(self, account):
        options = ["StrictHostKeyChecking=accept-new", f"UserKnownHostsFile={self / 'known_hosts'}"]
        options += [f"IdentityFile={self / account}.key", f"Port={self.port}", f"User={account}"]
        options += ["IdentitiesOnly=yes", "IdentityAgent=none", "BatchMode=yes", "LogLevel=ERROR"]
        return ["-F", "none", *(f"-o{each}" for each in options)]

    def sftp_command(self, account, *options):
        return [require_program("sftp", "openssh-client"), *self.ssh_options(account), *options, "127.0.0.1"]

    def sftp(self, account, script):
        return self.run(self.sftp_command(account, "-b", "-"), script)

    def lftp(self, account, script):
        ssh = " ".join(["ssh", *self.ssh_options(account)])
        setup = f"set sftp:connect-program '{ssh}'; set net:max-retries 1; set cmd:fail-exit yes"
        login = f"open -u {account}, sftp://127.0.0.1:{self.port}"
        return self.run([require_program("lftp", "lftp"), "--norc", "-c", f"{setup}; {login}; {script}"])

    def rclone(self, account, *arguments):
        login = ["--sftp-host=127.0.0.1", f"--sftp-port={self.port}", f"--sftp-user={account}"]
        login += [
            f"--sftp-key-file={self / account}.key",
            "--config=",
            "--retries=1",
            "--low-level-retries=1",
        ]
        return self.run([require_program("rclone", "rclone"), *login, *arguments])

    def curl_command(self, token, path, *arguments):
        command = [require_program("curl", "curl"), "-q", "-s", "--noproxy", "*", "--path-as-is"]
        command += ["--cacert", self.certificate.file, "-w", "\n%{http_code}"]
        url = f"https://127.0.0.1:{self.https_port}{path}"
        return [*command, "-H", f"Authorization: Bearer {token}", *arguments, url]

    def curl(self, token, path, *arguments):
        body, _, code = self.run(self.curl_command(token, path, *arguments)).stdout.rpartition("\n")
        return int(code), json.loads(body) if body.startswith("{") else body

    def run(self, command, text=""):
        environment = os.environ | {"HOME": str(self.folder)}
        return subprocess.run(
            command, input=text, cwd=self.folder, env=environment, capture_output=True, text=True
        )
