"""The figures as Markdown."""

import math
import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks.peers.rows import MIB
from tests.support.servers import require_program

HEADER = (
    "| work | ferrybus | fastest peer | ratio | other peers | ferrybus's CPU | its memory |\n"
    "| --- | ---: | --- | ---: | --- | ---: | ---: |"
)
LEGEND = (
    "Seconds for the whole process, as medians. The ratio is ferrybus's time over the fastest peer's. Memory is the"
    " highest peak.\n`>` marks a peer that was stopped at that time, and `*` one that ran only once for being far"
    " behind."
)


def seconds_of(samples):
    return median(sample.seconds for sample in samples)


def line(row, results, repeats):
    """`results` has each tool's samples, or why it failed."""
    finished = {
        tool: seconds_of(samples)
        for tool, samples in results.items()
        if isinstance(samples, list) and not samples[0].stopped
    }
    peers = sorted(results.keys() - {"ferrybus"}, key=lambda tool: (finished.get(tool, math.inf), tool))
    fastest, *others = [f"{tool} {cell(results[tool], repeats)}" for tool in peers] or [""]
    ratio = cpu = memory = ""
    if ours := finished.pop("ferrybus", None):
        cpu = f"{median(sample.cpu_seconds for sample in results['ferrybus']):.2f}"
        memory = f"{max(sample.peak_bytes for sample in results['ferrybus']) / MIB:.0f} MiB"
        if finished:
            ratio = f"{ours / min(finished.values()):.2f}"
    cells = [
        row.title,
        cell(results.get("ferrybus"), repeats),
        fastest,
        ratio,
        ", ".join(others),
        cpu,
        memory,
    ]
    return f"| {' | '.join(cells)} |"


def cell(samples, repeats):
    if not isinstance(samples, list):
        return "failed" if samples else ""
    if all(sample.stopped for sample in samples):
        return f"> {seconds_of(samples):.1f}"
    return f"{seconds_of(samples):.2f}" + ("*" if len(samples) < repeats else "")


def setting():
    """The machine, and the versions of everything that is measured."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    programs = {
        "rclone": ["rclone", "--config", os.devnull, "version"],
        "lftp": ["lftp", "--norc", "--version"],
        "rsync": ["rsync", "--version"],
        "curl": ["curl", "--version"],
        "pigz": ["pigz", "--version"],
        "GnuPG": ["gpg", "--version"],
        "Samba": [require_program("smbd", "samba"), "--version"],
        "OpenSSH": ["ssh", "-V"],
        "vsftpd": [require_program("vsftpd", "vsftpd"), "-v"],
    }
    versions = [f"{name} {version(name)}" for name in ("ferrybus", "asyncssh")]
    versions += [f"Python {platform.python_version()}"]
    versions += [f"{name} {_version_of(command)}" for name, command in programs.items()]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB,"
        f" {platform.system()} {platform.release()}, load {os.getloadavg()[0]:.1f} at the start.\n"
        f"{', '.join(versions)}."
    )


def _version_of(command):
    reading, writing = os.pipe()
    subprocess.run(command, stdin=writing, stdout=writing, stderr=writing)  # vsftpd answers on its input
    os.close(writing)
    with open(reading) as said:
        return re.search(r"\d+\.\d+[\w.]*", said.read())[0]
