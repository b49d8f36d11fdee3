"""Each tool's command for a job. Every one checks the server's identity, and deletes what it has sent.

ferrybus has its defaults. A peer has a list of settings for each kind of work: the first is used, and was the
fastest when all were tried with `--tune`. The peers neither sync nor use temporary names.
"""

import json
import sys
from pathlib import Path

_RCLONE_LARGE = [
    "--sftp-chunk-size 255k --sftp-concurrency 128",
    "--sftp-chunk-size 255k --sftp-concurrency 16",
    "--sftp-concurrency 256",
    "",
]
_LFTP_LARGE = [(1, 64, 255), (1, 16, 255), (1, 256, 32), (1, 16, 32)]
_SFTP_LARGE = ["-R 256 -B 261120", "-R 16 -B 261120", ""]
SETTINGS = {
    "rclone": {
        "sftp-far-small": [f"--transfers {count} --checkers {count}" for count in (64, 32, 128)],
        "sftp-far-large": _RCLONE_LARGE,
        "sftp-near-small": [f"--transfers {count}" for count in (8, 4, 16, 32)],
        "sftp-near-large": _RCLONE_LARGE,
        "ftps-small": [f"--transfers {count}" for count in (32, 4, 16, 64)],
        "ftps-large": ["", "--buffer-size 0"],
        "local": [f"--transfers {count}" for count in (4, 2, 16)],
    },
    # Files at a time; for SFTP also requests in flight, and KiB in each.
    "lftp": {
        "sftp-far-small": [(count, 16, 32) for count in (32, 16, 64)],
        "sftp-far-large": _LFTP_LARGE,
        "sftp-near-small": [(count, 16, 32) for count in (4, 1, 2, 8)],
        "sftp-near-large": _LFTP_LARGE,
        "ftps-small": [(count,) for count in (8, 2, 4, 16, 32)],
        "ftps-large": [(1,)],
    },
    "sftp": {"sftp-far-large": _SFTP_LARGE, "sftp-near-large": _SFTP_LARGE},
}


def settings_of(tool, row):
    return SETTINGS.get(tool, {}).get(row.work, [""])


def ferrybus(job, _setting):
    source = {"type": "file", "path": job.source, "after": "delete", "quiet_for": "0s"}
    destination = {"type": "file", "path": job.destination}
    config = {"transfers": {"bench": {"source": source, "destination": destination}}}
    if job.server:
        config["connections"] = {"server": job.server}
        remote = destination if job.row.direction == "up" else source
        del remote["type"]
        remote["connection"] = "server"
    path = job.home / "ferrybus.yaml"
    path.write_text(json.dumps(config, default=str))
    return [Path(sys.executable).with_name("ferrybus"), "run", "bench", "--config", path]


def rclone(job, setting):
    server, config = job.server, job.home / "rclone.conf"
    program = ["rclone", "--config", config, "--no-check-dest", *setting.split()]
    if not server:
        config.write_text("")
        return [*program, "copy", job.source, job.destination]
    remote = {key: server[key] for key in ("type", "host", "port", "user")}
    if job.row.protocol == "sftp":
        remote |= {"key_file": server["key_file"], "known_hosts_file": job.known_hosts}
        remote |= {"shell_type": "none", "disable_hashcheck": "true", "set_modtime": "false"}
    else:
        remote |= {"explicit_tls": "true", "pass": _OBSCURED_X}
        remote["disable_tls13"] = "true"  # its handshake with vsftpd fails under 1.3
        program = ["env", f"SSL_CERT_FILE={server['ca_file']}", *program]  # its FTP ignores --ca-cert
    config.write_text("[server]\n" + "".join(f"{key} = {value}\n" for key, value in remote.items()))
    if job.row.direction == "up":
        return [*program, "move", job.source, f"server:{job.destination}"]
    return [*program, "move", f"server:{job.source}", job.destination]


def lftp(job, setting):
    server, (parallel, *requests) = job.server, setting
    if job.row.protocol == "sftp":
        in_flight, kib = requests
        lines = [
            f"set sftp:connect-program 'ssh -a -x {' '.join(_ssh_options(job))}'",
            f"set sftp:max-packets-in-flight {in_flight}",
            f"set sftp:size-read {kib * 1024}",
            f"set sftp:size-write {kib * 1024}",
        ]
    else:
        lines = [f"set ssl:ca-file {server['ca_file']}", "set ftp:ssl-force yes"]
        lines += ["set ftp:ssl-allow-anonymous yes", "set ftp:ssl-protect-data yes", "set ftp:sync-mode no"]
        lines += ["set ftp:use-site-utime no", "set ftp:use-site-utime2 no", "set ftp:use-mdtm no"]
    reverse = "--reverse" if job.row.direction == "up" else ""
    lines += [
        "set xfer:buffer-size 1048576",
        f"open -u {server['user']},x {server['type']}://{server['host']}:{server['port']}",
        f"mirror {reverse} --Remove-source-files --no-perms --parallel={parallel} {job.source} {job.destination}",
    ]
    return ["lftp", "--norc", "-c", "; ".join(lines)]


def sftp(job, setting):
    server, batch = job.server, job.home / "sftp.batch"
    send, remove = ("put", "!rm") if job.row.direction == "up" else ("get", "rm")
    batch.write_text(f"{send} {job.source}/* {job.destination}\n{remove} {job.source}/*\n")
    options = [*_ssh_options(job), *setting.split(), "-P", str(server["port"])]
    return ["sftp", "-q", "-b", batch, *options, f"{server['user']}@{server['host']}"]


def python(_job, _setting):
    return [sys.executable, "-c", "pass"]


def _ssh_options(job):
    """The default cipher and key exchange are slower than these."""
    return [
        *("-F", "/dev/null", "-i", job.server["key_file"], "-c", "aes128-gcm@openssh.com"),
        *("-oKexAlgorithms=curve25519-sha256", "-oIdentitiesOnly=yes", "-oIdentityAgent=none"),
        *(f"-oUserKnownHostsFile={job.known_hosts}", "-oUpdateHostKeys=no"),
    ]


_OBSCURED_X = (
    "sucrPxRYqVm48mRSmMg3xKc"  # rclone wants a password even of an anonymous login: `rclone obscure x`
)
TOOLS = {tool.__name__: tool for tool in (ferrybus, rclone, lftp, sftp, python)}
