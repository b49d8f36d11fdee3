"""How fast the console answers with a million events in the log and 1,000 transfers configured.

python benchmarks/console.py [EVENTS [TEAM]]

With the TEAM `few` or `half`, the pages are those of a member who sees 10 or 500 of the transfers.

The log is the events of a few real runs, repeated under other names over 25 days. It is built once, and kept in the
temporary folder; delete that folder after a change of format.
"""

import hashlib
import html
import os
import random
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import unquote_plus, urlencode

import httpx
import psutil

from ferrybus.bus.sqlite.file import LogFile
from ferrybus.console.event_index import BATCH

COMMAND = str(Path(sys.executable).with_name("ferrybus"))
TRANSFERS, DAYS, LIMIT_MS, REPEATS = 1000, 25, 200, 5
OTHER_PARTS = """
teams:
  few: {groups: few}
  half: {groups: [few, even]}
routines:
  nightly:
    group: few
    tasks:
      fetch: {type: shell, command: [echo, fetched]}
      book: {type: shell, command: [echo, booked], after: {fetch: succeeded}}
      warn: {type: shell, command: [echo, warned], after: {fetch: failed}}
addins:
  view: {type: transfer_view}
housekeeping:  # the log must stay whole, and a backup of it would take minutes
  log: {errors: 3650d, warnings: 3650d, information: 3650d}
  backup: {schedule: {cron: "0 3 1 7 *"}}
"""
FILTERS = (
    "",
    'EntryType = "Error"',
    'Type = "file.in_doubt"',
    'Type.StartsWith("file.")',
    'Source = "billing"',
    'Source != "ferrybus"',
    'Transfer = "feed-0500"',
    'Transfer = "no-such-feed"',
    'Transfer In ("feed-0500", "feed-0501") And ErrorLevel >= 1',
    'Headers["task"] = "book"',
    'Headers["pickup"] = "0123456789abcdef"',
    'Headers["run"].ToUpper().StartsWith("ABCDE")',
    'FileName = "order-77-1.xml"',
    'FileName.Contains("order-77-")',
    'FileName.ToLower().EndsWith(".csv")',
    'FileName.Contains("7")',
    "TimeGenerated < DateTime.Now.AddDays(-20)",
    "TimeGenerated > DateTime.Now.AddDays(-21) And TimeGenerated < DateTime.Now.AddDays(-20) And ErrorLevel = 2",
    "TimeGenerated > DateTime.Now.AddDays(1)",
    'Message.Contains("e")',
    'Message.Contains("q")',
    'Message.ToLower().Contains("zq")',
    'Message.Contains("order-77-1.xml")',
    'Message.Contains("no such words")',
    'Message.ToLower().Contains("no such words")',
    'Message.ToUpper().Contains("SOURCE IS DELETED")',
    'Message.Contains("Deleted")',
    'Message = "feed-0500: started"',
    'Message.Contains("denied") Or Message.ToLower().Contains("timed out") Or FileName.EndsWith(".csv")',
    '(Transfer = "feed-0500" Or Source = "billing") And Message.Contains("delivered")',
    # Each word or condition is common, but no event has the whole.
    'Message.StartsWith("deleted")',
    'Message.Contains("source is the file")',
    'Message.Contains("file that was still")',
    'EntryType = "Error" And Message.Contains("deleted")',
    'Message.Contains("found") And Message.Contains("deleted")',
    'FileName.Contains("order") And Headers["task"] = "book"',
)
SEARCHES = [
    *(f"{path}?{urlencode({'filter': each})}" for path in ("/events", "/api/events") for each in FILTERS),
    "/api/events/export?" + urlencode({"filter": 'Message.ToLower().Contains("order-77-")'}),
    *(
        f"/transfers/files?name={each}"
        for each in ("order-77-1.xml", "order-77", "*77-1*", "none", "ab" * 32)
    ),
    "/transfers/files?state=failed",
    "/transfers/files?transfer=feed-0500",
    "/routines?name=feed-05",
    "/routines/feed-0500",
    "/routines/nightly",
    "/metrics",
    "/health",
]
AFTER_A_START = (
    "/",
    "/configuration/transfers/feed-0500",
    "/events?" + urlencode({"filter": 'Message = "none"'}),
)
IDS = re.compile(
    r"(?<![0-9a-f])(?:[0-9a-f]{64}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16})(?![0-9a-f])"
)


def ferrybus(folder, *arguments):
    return subprocess.run([COMMAND, *arguments], cwd=folder, capture_output=True, text=True).stdout.strip()


def configure(folder, transfers):
    text = "transfers:\n"
    for number in range(transfers):
        name, group = f"feed-{number:04}", "odd" if number % 2 else "even" if number % 100 else "few"
        (folder / "in" / name).mkdir(parents=True, exist_ok=True)
        text += f"""  {name}:
    group: {group}
    source: {{type: file, path: in/{name}, after: delete, quiet_for: 0}}
    destination: {{type: file, path: out/{name}}}
    schedule: {{cron: "0 3 1 7 *"}}
"""
    (folder / "ferrybus.yaml").write_text(text + OTHER_PARTS)


def real_runs(folder):
    """The rows of a clean batch, of one that fails and is then mended, and of a routine."""
    configure(folder, 1)
    stories, position = [], 0
    for kind in ("clean", "troubled", "routine"):
        for number in range({"clean": 8, "troubled": 2, "routine": 0}[kind]):
            (folder / f"in/feed-0000/order-BATCH-{number}.xml").write_text(
                f"<order>{kind}{number}</order>" * 99
            )
        if kind == "troubled":  # the names are taken
            ferrybus(folder, "run", "feed-0000")
            for path in folder.glob("out/*/*.xml"):
                path.unlink()
        ferrybus(folder, "run", "nightly" if kind == "routine" else "feed-0000")
        with closing(sqlite3.connect(folder / ".ferrybus/log.sqlite")) as database:
            rows = database.execute("SELECT * FROM events WHERE position > ?", (position,)).fetchall()
        stories.append([row[3:] for row in rows if not row[3].startswith("config.")])
        position = rows[-1][0]
    return stories


def retold(story, batch):
    """Under another transfer, with other file names, ids and hashes."""
    text = "\x01".join("\x02".join(each or "" for each in row) for row in story)
    for old in set(IDS.findall(text)):
        digits = iter(hashlib.sha256(f"{old}{batch}".encode()).hexdigest())
        text = text.replace(old, "".join(each if each == "-" else next(digits) for each in old))
    text = text.replace("feed-0000", f"feed-{batch % TRANSFERS:04}").replace("BATCH", str(batch))
    return [(*row[:6], row[6] or None, row[7]) for row in (each.split("\x02") for each in text.split("\x01"))]


def build(folder, events):
    shutil.rmtree(folder, ignore_errors=True)
    stories = real_runs(folder)
    shutil.rmtree(folder / ".ferrybus")
    for note in folder.glob(".ferrybus-state-*"):
        note.unlink()
    configure(folder, TRANSFERS)
    log, chance, rows, done = LogFile(folder / ".ferrybus"), random.Random(1), [], 0
    start, step = int((time.time() - DAYS * 86400) * 1e6), DAYS * 86400 * 10**6 // (events + 200)
    for batch in count():
        for row in retold(chance.choices(stories, (80, 5, 15))[0], batch):
            rows.append((f"{done:032x}", start + done * step, *row))
            done += 1
        if len(rows) > 20_000 or done >= events:
            with log.writing():
                log.insert(rows)
            rows.clear()
        if done >= events:
            break
    log.close()
    (folder / "token").write_text(ferrybus(folder, "token", "create", "benchmark", "--role", "admin"))


@contextmanager
def served(folder, team=None):
    token = (folder / "token").read_text()
    if team:
        token = ferrybus(
            folder, "token", "create", team, "--role", "operator", "--team", team, "--expires", "1d"
        )
    headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
    command = [COMMAND, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("console at ")).split()[-1]
            with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as client:
                client.cpu_seconds = lambda: sum(psutil.Process(process.pid).cpu_times()[:2])
                yield client
        finally:
            process.terminate()


def shape(address):
    """Addresses that differ only in names, ids and values are one page."""
    path, _, query = address.partition("?")
    parts = ["*" if re.search(r"\d|housekeeping", part) else part for part in path.split("/")]
    return "/".join(parts), re.sub("=[^&]*", "", query)


def timed(client, address):
    """A search of events goes on as its page does: until it has a hundred, or has seen the whole log."""
    started, further, found, requests = time.perf_counter(), "", 0, 0
    while True:
        requests += 1
        response = client.get(address + further)
        events, reached = progress(response)
        found += events
        if reached is None or found >= 100:
            return (time.perf_counter() - started) * 1000, requests, response
        further = f"{'&' if '?' in address else '?'}before={reached}"


def progress(response):
    """How many events it has, and where the search must go on, if it must."""
    if response.url.path == "/api/events" and response.is_success:
        answer = response.json()
        return len(answer["events"]), None if answer["complete"] else answer["reached"]
    section = re.search(r'<section [^>]*id="found"[^>]* data-reached="(\d+)"[^>]*>', response.text)
    goes_on = section and "data-complete" not in section[0]
    return response.text.count("<tr data-position"), section[1] if goes_on else None


def report(client, address):
    """Returns whether it was slow or failed, and the first answer."""
    first, requests, response = timed(client, address)
    before = client.cpu_seconds()
    median = statistics.median(timed(client, address)[0] for _ in range(REPEATS))
    cpu = (client.cpu_seconds() - before) * 1000 / REPEATS
    is_miss = max(first, median) > LIMIT_MS or response.is_error
    figures = f"{first:6.0f}  {median:6.0f}  {cpu:6.0f}  {requests:8}  {response.status_code:6}"
    print(f"{figures}  {'MISS ' * is_miss}{unquote_plus(address)[:130]}", flush=True)
    return is_miss, response


def measure(client):
    """The searches, and one page of each kind that links lead to. Returns how many were slow or failed."""
    waiting, misses = ["/", *SEARCHES], 0
    seen = set(map(shape, waiting))
    for address in waiting:
        is_miss, response = report(client, address)
        misses += is_miss
        for link in map(html.unescape, re.findall(r'<a [^>]*href="(/(?!api/)[^"#]*)', response.text)):
            if shape(link) not in seen:
                seen.add(shape(link))
                waiting.append(link)
    return misses


def wait_until_built(client):
    started = time.monotonic()
    while (
        float(re.search(r"(?m)^ferrybus_search_index_lag_events (.*)", client.get("/metrics").text)[1])
        > BATCH
    ):
        time.sleep(1)
    print(f"the search index was ready after {time.monotonic() - started:.0f} s")
    while any(each["lag"] > 100 for each in client.get("/api/system").json()["addins"]):
        time.sleep(1)
    while client.get("/api/transfers/files").json()["view"]["building"]:
        time.sleep(1)


def main(events="1000000", team=None):
    folder = Path(tempfile.gettempdir(), f"ferrybus-console-benchmark-{events}")
    if not (folder / "token").exists():
        build(folder, int(events))
    configure(folder, TRANSFERS)
    with served(folder) as client:
        wait_until_built(client)
    log, index = folder / ".ferrybus/log.sqlite", folder / ".ferrybus/search-index/events.sqlite"
    with closing(sqlite3.connect(log)) as database:
        (left,) = database.execute("SELECT count(*) FROM events").fetchone()
    if left < int(events):
        sys.exit(f"The log has been cleaned down to {left:,} events. Delete {folder}, and run this again.")
    print(
        f"{left:,} events; the log has {log.stat().st_size / 1e6:.0f} MB, the index {index.stat().st_size / 1e6:.0f} MB"
    )
    print(f" first  median     CPU  requests  status  (ms; the load is {os.getloadavg()[0]:.1f})")
    with served(folder, team) as client:
        misses = measure(client)
    print("as the very first request after a start:")
    for address in AFTER_A_START:
        if team and address.startswith("/configuration"):
            continue
        with served(folder, team) as client:
            misses += report(client, address)[0]
    print(f"{misses} failed or took over {LIMIT_MS} ms; the load is {os.getloadavg()[0]:.1f}")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
