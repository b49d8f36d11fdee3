"""A real vsftpd on loopback."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.certificates import Certificate
from tests.support.servers import free_port, require_program, wait_for_port


class Vsftpd:
    """`with Vsftpd(folder) as server:` serves this machine's files to an anonymous login that may do anything.

    Keywords override vsftpd's options. Relative paths start in `server.home`.
    """

    def __init__(self, folder, tls="explicit", certificate=None, **options):
        self.folder = Path(folder).absolute()
        self.home = self.folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.authority = Certificate(self.folder, "authority")
        self.certificate = certificate or Certificate(self.folder, "server", self.authority)
        self._tls = tls
        self._options = options

    def __enter__(self):
        program = require_program("vsftpd", "vsftpd")
        self.port = free_port()
        secure = self._tls != "none"
        options = {
            "listen": True,
            "listen_address": "127.0.0.1",
            "listen_port": self.port,
            "background": False,
            "run_as_launching_user": True,
            "seccomp_sandbox": False,
            "isolate": False,
            "isolate_network": False,
            "anonymous_enable": True,
            "anon_root": self.home,
            "anon_umask": "022",
            "write_enable": True,
            "anon_upload_enable": True,
            "anon_mkdir_write_enable": True,
            "anon_other_write_enable": True,
            "anon_world_readable_only": False,
            "max_per_ip": 0,
            "xferlog_enable": True,
            "log_ftp_protocol": True,
            "vsftpd_log_file": self.folder / "log",
            "ssl_enable": secure,
            "allow_anon_ssl": secure,
            "force_anon_logins_ssl": secure,
            "force_anon_data_ssl": secure,
            "implicit_ssl": self._tls == "implicit",
            "require_ssl_reuse": True,
            "strict_ssl_read_eof": True,
            "ssl_ciphers": "HIGH",
            "rsa_cert_file": self.certificate.file,
            "rsa_private_key_file": self.certificate.key_file,
        } | self._options
        words = {True: "YES", False: "NO"}
        config = self.folder / "vsftpd.conf"
        config.write_text(
            "".join(f"{k}={words[v] if isinstance(v, bool) else v}\n" for k, v in options.items())
        )
        self._process = subprocess.Popen([program, config], stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            wait_for_port(self.port, self._process)
        except BaseException:
            self.__exit__()
            raise
        self.settings = {"host": "127.0.0.1", "port": self.port, "user": "anonymous", "tls": self._tls}
        if secure:
            self.settings["ca_file"] = self.authority.file
        return self

    def __exit__(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # its own group, which holds its sessions
        self._process.wait()

    def commands(self, verb):
        """The lines with this verb that the server has been sent."""
        log = self.folder / "log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return [line for line in lines if "FTP command" in line and f', "{verb}' in line]
