"""Time ferrybus and its peers, in turn, against real servers on loopback. Every result is verified by hash."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import measuring, report, slow_link
from benchmarks.peers.measuring import Files, WrongResult
from benchmarks.peers.rows import MIB, ROWS, set_up
from benchmarks.peers.servers import ROUND_TRIP
from benchmarks.peers.tools import TOOLS, settings_of

_PACKAGES = {
    "time": "time",
    "rclone": "rclone",
    "lftp": "lftp",
    "rsync": "rsync",
    "curl": "curl",
    "/usr/sbin/nginx": "nginx",
    "gpg": "gpg",
    "pigz": "pigz",
    "xmllint": "libxml2-utils",
    "xsltproc": "xsltproc",
    "sftp": "openssh-client",
    "/usr/sbin/sshd": "openssh-server",
    "/usr/sbin/smbd": "samba",
    "/usr/sbin/vsftpd": "vsftpd",
}
_LONGEST = 60  # seconds for any one run
_FAR_BEHIND = 2  # times the fastest peer's time: such a peer is not run again
_HOPELESS = 3  # and this one is not waited for


def main():
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        sys.exit(f"The benchmark needs Linux and these Debian packages: apt-get install {' '.join(missing)}")
    print(report.setting())
    if any(row.is_far for row in options.rows):
        print(
            f"The 40 ms link is a relay that alone carries {slow_link.capacity(ROUND_TRIP) / MIB:.0f} MiB/s."
        )
    print("" if options.tune else f"\n{report.HEADER}", flush=True)
    failures = []
    for row in options.rows:
        tools = [tool for tool in ("ferrybus", *row.peers) if tool in options.tools]
        with (
            tempfile.TemporaryDirectory(prefix="ferrybus-bench-") as folder,
            set_up(row, Path(folder)) as job,
        ):
            if options.tune:
                _tune(job, [tool for tool in tools if tool != "ferrybus"], options.repeats)
                continue
            results = _race(job, {tool: (tool, settings_of(tool, row)[0]) for tool in tools}, options.repeats)
        print(report.line(row, results, options.repeats), flush=True)
        failures += [f"{row.name}, {tool}: {why}" for tool, why in results.items() if isinstance(why, str)]
    print(f"\n{report.LEGEND}", *failures, sep="\n")
    sys.exit(bool(failures))


def _options():
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    names = ", ".join(row.name for row in ROWS)
    parser.add_argument("--rows", nargs="+", default=[""], metavar="PART", help=f"parts of names: {names}")
    parser.add_argument("--tools", nargs="+", default=list(TOOLS), choices=list(TOOLS))
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--tune", action="store_true", help="try every listed setting of the peers instead")
    options = parser.parse_args()
    options.rows = [row for row in ROWS if any(part in row.name for part in options.rows)]
    if not options.rows:
        parser.error(f"no row has such a name. There are: {names}")
    return options


def _tune(job, tools, repeats):
    for tool in tools:
        entrants = {setting: (tool, setting) for setting in settings_of(tool, job.row)}
        if len(entrants) > 1:
            for setting, samples in _race(job, entrants, repeats).items():
                outcome = samples if isinstance(samples, str) else report.cell(samples, repeats)
                print(f"{job.row.name}, {tool} {setting or 'as it comes'}: {outcome}", flush=True)


def _race(job, entrants, repeats):
    """For each entrant, which is a tool and a setting: its samples, or why it failed."""
    files, results = Files(job.row), {name: [] for name in entrants}
    if (
        "ferrybus" in entrants
    ):  # on the empty source, so that the log exists, as in all runs but a user's first
        measuring.run(TOOLS["ferrybus"](job, ""), job.home, _LONGEST)
    for _ in range(repeats if job.row.files else 5 * repeats):
        for name, (tool, setting) in entrants.items():
            samples, is_peer = results[name], tool != "ferrybus"
            best = _fastest_peer(results)
            if isinstance(samples, str) or (is_peer and _is_far_behind(samples, best)):
                continue
            limit = min(_LONGEST, max(2, _HOPELESS * best)) if is_peer and not samples else _LONGEST
            files.lay_out(job)
            try:
                sample = measuring.run(TOOLS[tool](job, setting), job.home, limit)
                if not sample.stopped:
                    files.verify(job)
                elif not is_peer:
                    raise WrongResult(f"not done after {limit} s")
                samples.append(sample)
            except WrongResult as error:
                results[name] = str(error)
    return results


def _fastest_peer(results):
    peers = (each for name, each in results.items() if name != "ferrybus" and each and isinstance(each, list))
    return min(map(report.seconds_of, peers), default=_LONGEST)


def _is_far_behind(samples, best):
    return len(samples) == 1 and (samples[0].stopped or samples[0].seconds > _FAR_BEHIND * best)


main()
