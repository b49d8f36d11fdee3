"""Real servers of other makes, on loopback and with their default settings. They need root.

Each runs in a mount namespace of its own, where its folder is /mnt and the only account besides root is `acme`.
"""

import os
import signal
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.support.certificates import Certificate
from tests.support.servers import free_port, require_program, skip_or_fail, wait_for_port
from tests.support.sshd import fingerprint, make_key

UNPACKED = Path("/opt/ferrybus-test-servers")
"""Debian's FTP servers remove one another, so .ci/run unpacks these two here."""

USER, PASSWORD, UID = "acme", "secret", 60001
_ISOLATED = """
mount --bind "$0" /mnt
for name in passwd shadow group; do mount --bind /mnt/$name /etc/$name; done
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd
cd /mnt
exec "$@"
"""


@cache
def _password_hash():
    openssl = require_program("openssl", "openssl")
    return subprocess.check_output([openssl, "passwd", "-6", PASSWORD], text=True).strip()


def _unpacked(name, package):
    path = UNPACKED / "usr/sbin" / name
    return path if path.exists() else skip_or_fail(f"Debian's {package} is not unpacked in {UNPACKED}")


class Daemon:
    """`with Kind(folder) as server:`. `server.settings` reach it, and relative paths start in `server.home`."""

    type = "sftp"
    lacks = ()
    """Operations that it does not allow."""

    def __init__(self, folder):
        self.folder = Path(folder).absolute()
        self.home = self.folder / "home"

    def prepare(self):
        """Write what the server needs, add to `settings`, and return its command."""
        raise NotImplementedError

    def __enter__(self):
        if subprocess.run([require_program("unshare", "util-linux"), "-m", "true"], check=False).returncode:
            skip_or_fail("these servers need root, for a mount namespace")
        self.home.mkdir(parents=True)
        self.folder.chmod(0o755)
        os.chown(self.home, UID, UID)
        self.write(
            "passwd",
            "root:x:0:0::/:/bin/sh",
            "sshd:x:100:65534::/run/sshd:/usr/sbin/nologin",
            "nobody:x:65534:65534::/:/usr/sbin/nologin",
            f"{USER}:x:{UID}:{UID}::/mnt/home:/bin/sh",
        )
        self.write("group", "root:x:0:", "nogroup:x:65534:", f"{USER}:x:{UID}:")
        self.write("shadow", f"{USER}:{_password_hash()}:19000:0:99999:7:::")
        self.port = free_port()
        self.settings = {"host": "127.0.0.1", "port": self.port, "user": USER, "password": PASSWORD}
        command = ["unshare", "-m", "sh", "-ec", _ISOLATED, self.folder, *self.prepare()]
        with (self.folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        try:
            wait_for_port(self.port, self._process)
        except BaseException as error:
            error.add_note((self.folder / "log").read_text(errors="replace"))
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    @property
    def connection(self):
        """As a configuration has it."""
        return {"type": self.type, **self.settings}

    def write(self, name, *lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        return f"/mnt/{name}"

    def host_key(self):
        make_key(self.folder / "host_key", "ecdsa", "-m", "PEM")
        self.settings["host_key"] = fingerprint(self.folder / "host_key")
        return "/mnt/host_key"

    def certificate(self):
        certificate = Certificate(self.folder, "server")
        self.settings["ca_file"] = certificate.file
        return "/mnt/server.pem", "/mnt/server.key"


class Proftpd(Daemon):
    """As Debian configures it. `more` are further lines of its configuration."""

    type = "ftp"
    lacks = ("append", "resume")

    def __init__(self, folder, *more):
        super().__init__(folder)
        self._more = more

    def protocol(self):
        self.settings["tls"] = "none"
        return []

    def prepare(self):
        program = _unpacked("proftpd", "proftpd-core")
        config = self.write(
            "proftpd.conf",
            f"ModulePath {UNPACKED}/usr/lib/proftpd",
            "DefaultAddress 127.0.0.1",
            "SocketBindTight on",
            "UseIPv6 off",
            f"Port {self.port}",
            "User nobody",
            "Group nogroup",
            "AuthOrder mod_auth_unix.c",
            "WtmpLog off",
            "TransferLog none",
            "ShowSymlinks on",
            "ListOptions -l",
            r"DenyFilter \*.*/",
            "MaxInstances 30",
            "AllowOverwrite on",
            *self.protocol(),
            *self._more,
        )
        return [program, "--nodaemon", "--config", config]


class ProftpdTls(Proftpd):
    def protocol(self):
        certificate, key = self.certificate()
        return [
            "LoadModule mod_tls.c",
            "TLSEngine on",
            "TLSRequired on",
            f"TLSECCertificateFile {certificate}",
            f"TLSECCertificateKeyFile {key}",
        ]


class ProftpdSftp(Proftpd):
    type = "sftp"
    lacks = ("append",)

    def protocol(self):
        return ["LoadModule mod_sftp.c", "SFTPEngine on", f"SFTPHostKey {self.host_key()}"]


class PureFtpd(Daemon):
    type = "ftp"

    def prepare(self):
        program = _unpacked("pure-ftpd", "pure-ftpd")
        files = ",".join(self.certificate())
        return [program, "-S", f"127.0.0.1,{self.port}", "-l", "unix", "-E", "-H", "--tls=1", "-2", files]


class Dropbear(Daemon):
    """It has no SFTP of its own, and starts OpenSSH's sftp-server."""

    def prepare(self):
        program, convert = (require_program(name, "dropbear-bin") for name in ("dropbear", "dropbearconvert"))
        self.host_key()
        files = [self.folder / "host_key", self.folder / "dropbear_key"]
        subprocess.run([convert, "openssh", "dropbear", *files], check=True, capture_output=True)
        return [program, "-F", "-E", "-r", "/mnt/dropbear_key", "-p", f"127.0.0.1:{self.port}"]


class RcloneSftp(Daemon):
    """It caches listings for five minutes, so it does not see what a test does to `home` directly."""

    lacks = ("append", "resume")

    def prepare(self):
        return [*self.serve("sftp"), "--key", self.host_key(), "--authorized-keys", ""]

    def serve(self, protocol):
        places = ["--config", "/mnt/rclone.conf", "--cache-dir", "/mnt/cache"]
        login = ["--addr", f"127.0.0.1:{self.port}", "--user", USER, "--pass", PASSWORD]
        return [require_program("rclone", "rclone"), "serve", protocol, "/mnt/home", *places, *login]


class JailedOpenssh(Daemon):
    """With a password and a chroot, as most partners set it up."""

    def prepare(self):
        config = self.write(
            "sshd_config",
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {self.host_key()}",
            "Subsystem sftp internal-sftp",
            "ChrootDirectory /mnt",
            "ForceCommand internal-sftp -d /home",
        )
        return [require_program("sshd", "openssh-server"), "-D", "-e", "-f", config]


ALL = (Proftpd, ProftpdTls, ProftpdSftp, PureFtpd, Dropbear, RcloneSftp, JailedOpenssh)
