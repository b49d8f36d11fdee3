"""Each tool's command for a job. Every one checks the server's identity, and deletes what it has sent.

ferrybus has its defaults. A peer has a list of settings for each kind of work: the first is used, and was the
fastest when all were tried with `--tune`. Only rsync syncs its files.
"""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ferrybus.endpoints.http.pace import MOST_REQUESTS

_BIG = "--sftp-chunk-size 255k --sftp-concurrency"
_ONE_STREAM = "--multi-thread-streams 0"
_STREAMS = "--multi-thread-cutoff 1M --multi-thread-streams"
_PIECES = "--multi-thread-chunk-size 4M --multi-thread-write-buffer-size 1M"


class Lftp(NamedTuple):
    files: int = 1
    requests: int = 16  # in flight, for SFTP
    kib: int = 32  # in each of those. It hangs on 255.
    streams: int = 1  # for one download


# By a row's name, or else by its work.
SETTINGS = {
    "rclone": {
        "sftp-far-small": [f"--transfers {count} --checkers {count}" for count in (32, 64)],
        "sftp-far-large-up": ["--sftp-concurrency 256", "", f"{_BIG} 16", f"{_BIG} 128"],
        "sftp-far-large-down": [f"{_STREAMS} 4", f"{_STREAMS} 8", "", f"{_BIG} 128"],
        "sftp-near-small-up": [f"--transfers {count}" for count in (4, 8, 16, 32)],
        "sftp-near-small-down": [f"--transfers {count}" for count in (8, 4, 16, 32)],
        "sftp-near-large-up": [f"{_BIG} 16", f"{_BIG} 128", "--sftp-concurrency 256", ""],
        "sftp-near-large-down": [f"{_BIG} 16", f"{_BIG} 16 {_ONE_STREAM}", _ONE_STREAM, ""],
        "sftp-proftpd-far-small": [f"--transfers {count} --checkers {count}" for count in (24, 12)],
        "sftp-proftpd-far-large-up": ["--sftp-concurrency 256", "", f"{_BIG} 128"],
        "sftp-proftpd-far-large-down": [f"{_STREAMS} 4", f"{_STREAMS} 8", "--sftp-concurrency 256", ""],
        "ftp-far-small": ["--transfers 4 --checkers 1"],
        "ftps-small": [f"--transfers {count}" for count in (4, 16, 32, 64)],
        # Several streams fail on vsftpd.
        "ftps-large-up": [_ONE_STREAM, f"{_ONE_STREAM} --buffer-size 0"],
        "ftps-large-down": [f"{_ONE_STREAM} --buffer-size 0", _ONE_STREAM],
        "smb-far-small": [f"--transfers {count} --checkers {count}" for count in (32, 16, 64, 100)],
        "smb-far-large": [*(f"{_STREAMS} {count} {_PIECES}" for count in (16, 8, 4)), f"{_STREAMS} 4", ""],
        "s3-far-small": [f"--transfers {count} --checkers {count}" for count in (64, 128, 32, 300)],
        "s3-far-medium": [f"--transfers {count} --checkers {count}" for count in (40, 16, 8)],
    },
    "lftp": {
        "sftp-far-small-up": [Lftp(files) for files in (32, 16, 64)],
        "sftp-far-small-down": [Lftp(files) for files in (64, 32, 128)],
        "sftp-far-folders": [Lftp(files) for files in (64, 32, 16)],
        "sftp-far-large-up": [Lftp(requests=256), Lftp()],
        "sftp-far-large-down": [Lftp(requests=128, streams=count) for count in (8, 1, 4)],
        "sftp-near-small": [Lftp(files) for files in (4, 1, 2, 8)],
        "sftp-near-large": [Lftp(), Lftp(requests=64), Lftp(requests=256), Lftp(requests=64, kib=64)],
        "sftp-proftpd-far-small": [Lftp(files) for files in (24, 16)],
        "sftp-proftpd-far-large-up": [Lftp(requests=256), Lftp()],
        "sftp-proftpd-far-large-down": [Lftp(requests=128, streams=count) for count in (8, 1, 4)],
        "ftp-far-small": [Lftp(4)],
        "ftps-small-up": [Lftp(files) for files in (4, 8, 16, 32)],
        "ftps-small-down": [Lftp(files) for files in (32, 16, 64)],
    },
    "script": {
        "sftp-far-orders": [Lftp(files) for files in (64, 32, 96)],
        "sftp-far-payments": [Lftp(files) for files in (32, 16, 64)],
    },
    "sftp": dict.fromkeys(
        ("sftp-far-large", "sftp-near-large", "sftp-proftpd-far-large"),
        ("-R 256 -B 261120", "-R 16 -B 261120", ""),
    ),
}


def settings_of(tool, row):
    known = SETTINGS.get(tool, {})
    return known.get(row.name) or known.get(row.work) or [Lftp() if tool == "lftp" else ""]


def ferrybus(job, _setting):
    source = {"type": "file", "path": job.paths[0], "after": "delete", "quiet_for": "0s"}
    source["subfolders"] = bool(job.row.folders)
    destination = {"type": "file", "path": job.paths[1]}
    config = {"transfers": {"bench": {"source": source, "destination": destination}}}
    if feed := job.row.feed:
        config["transfers"]["bench"]["steps"] = feed.steps(job)
        source["after"] = {"move_to": job.home / "archive"} if "archive" in feed.copies else "delete"
    if job.server:
        config["connections"] = {"server": job.server}
        remote = destination if job.row.direction == "up" else source
        del remote["type"]
        remote["connection"] = "server"
        if job.row.protocol == "http":
            del remote["path"]
    path = job.home / "ferrybus.yaml"
    path.write_text(json.dumps(config, default=str))
    return [Path(sys.executable).with_name("ferrybus"), "run", "bench", "--config", path]


def rclone(job, setting):
    server, config = job.server, job.home / "rclone.conf"
    program = ["rclone", "--config", config, "--no-check-dest", *setting.split()]
    remote = {key: server[key] for key in ("type", "host", "port", "user") if key in server}
    path = job.remote_path
    if job.row.protocol == "smb":
        remote["pass"], path = _obscured(server["password"]), f"{server['share']}/{path}"
    elif job.row.protocol == "s3":
        remote |= {key: server[key] for key in ("access_key_id", "secret_access_key")}
        remote |= {
            "provider": "Rclone",
            "endpoint": server["url"],
            "region": "us-east-1",
            "env_auth": "false",
        }
        remote |= dict.fromkeys(("no_check_bucket", "no_head", "no_head_object"), "true")
        program, path = [*program, "--use-server-modtime"], server["bucket"]
    elif job.row.protocol == "sftp":
        remote |= {"key_file": server["key_file"], "known_hosts_file": job.known_hosts}
        remote |= {"shell_type": "none", "disable_hashcheck": "true", "set_modtime": "false"}
    elif job.row.protocol == "ftp":
        remote |= {"pass": _obscured("x"), "concurrency": 5}  # it needs one more than it has transfers
    else:
        remote |= {"explicit_tls": "true", "pass": _obscured("x")}
        remote["disable_tls13"] = "true"  # its handshake with vsftpd fails under 1.3
        program = ["env", f"SSL_CERT_FILE={server['ca_file']}", *program]  # its FTP ignores --ca-cert
    config.write_text("[server]\n" + "".join(f"{key} = {value}\n" for key, value in remote.items()))
    if job.row.direction == "up":
        return [*program, "move", job.source, f"server:{path}/"]
    return [*program, "move", f"server:{path}/", job.destination]


def lftp(job, setting):
    server = job.server
    if job.row.protocol == "sftp":
        lines = [
            f"set sftp:connect-program 'ssh -a -x {' '.join(_ssh_options(job))}'",
            f"set sftp:max-packets-in-flight {setting.requests}",
            f"set sftp:size-read {setting.kib * 1024}",
            f"set sftp:size-write {setting.kib * 1024}",
        ]
    else:
        lines = ["set ftp:use-site-utime no", "set ftp:use-site-utime2 no", "set ftp:use-mdtm no"]
        lines += ["set ftp:sync-mode no"]
    if job.row.protocol == "ftps":
        lines += [f"set ssl:ca-file {server['ca_file']}", "set ftp:ssl-force yes"]
        lines += ["set ftp:ssl-allow-anonymous yes", "set ftp:ssl-protect-data yes"]
    options = "--reverse" if job.row.direction == "up" else f"--use-pget-n={setting.streams}"
    options += f" --Remove-source-files --no-perms --parallel={setting.files}"
    lines += [
        "set xfer:buffer-size 1048576",
        f"open -u {server['user']},x {server['type']}://{server['host']}:{server['port']}",
        f"mirror {options} {job.paths[0]} {job.paths[1]}",
    ]
    return ["lftp", "--norc", "-c", "; ".join(lines)]


def sftp(job, setting):
    server, batch = job.server, job.home / "sftp.batch"
    send, remove = ("put", "!rm") if job.row.direction == "up" else ("get", "rm")
    source, destination = job.paths
    batch.write_text(f"{send} {source}/* {destination}\n{remove} {source}/*\n")
    options = [*_ssh_options(job), *setting.split(), "-P", str(server["port"])]
    return ["sftp", "-q", "-b", batch, *options, f"{server['user']}@{server['host']}"]


def script(job, setting):
    """For a row with steps. `setting` is that of lftp, which sends the results if there is a server."""
    feed, outbox = job.row.feed, job.home / "outbox" if job.server else job.destination
    lines = ["set -e", f"mkdir -p {outbox}", f"cd {job.source}", *feed.script(job, outbox)]
    if job.server:
        lines.append(shlex.join(lftp(replace(job, source=outbox), setting)))
    lines.append(f"mv -t {job.home}/archive *" if "archive" in feed.copies else "rm *")
    return ["bash", "-c", "\n".join(lines)]


def curl(job, _setting):
    """One process, which keeps its connections. It would send a file again if one of those broke."""
    options = f"--parallel --parallel-immediate --parallel-max {MOST_REQUESTS}"
    return _with_curl(job, f'{{curl}} {options} -T "{{{{$(ls | paste -sd,)}}}}" {{url}}')


def xargs(job, _setting):
    """A curl, and so a connection, for each file."""
    return _with_curl(job, f"ls | xargs -P {MOST_REQUESTS} -n 1 {{curl}} {{url}} -T")


def _with_curl(job, line):
    """It makes as many requests at a time as ferrybus does at most, which is also curl's default."""
    curl = f"curl -q --silent --fail --fail-early -H Expect: --cacert {job.server['ca_file']}"
    line = line.format(curl=curl, url=job.server["url"].removesuffix("*"))
    return ["bash", "-c", f"set -e; cd {job.source}; {line}; rm *"]


def rsync(job, _setting):
    return ["rsync", "--recursive", "--fsync", "--remove-source-files", f"{job.source}/", job.destination]


def python(_job, _setting):
    return [sys.executable, "-c", "pass"]


def _ssh_options(job):
    """The default cipher and key exchange are slower than these."""
    return [
        *("-F", "/dev/null", "-i", job.server["key_file"], "-c", "aes128-gcm@openssh.com,aes128-ctr"),
        *("-oKexAlgorithms=curve25519-sha256", "-oIdentitiesOnly=yes", "-oIdentityAgent=none"),
        *(f"-oUserKnownHostsFile={job.known_hosts}", "-oUpdateHostKeys=no"),
    ]


def _obscured(password):
    """As rclone stores a password. It wants one even of an anonymous login."""
    return subprocess.check_output(["rclone", "obscure", password], text=True).strip()


TOOLS = {tool.__name__: tool for tool in (ferrybus, rclone, lftp, sftp, curl, xargs, rsync, script, python)}
