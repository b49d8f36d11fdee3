"""How fast the console answers with a million events in the log and 1,000 transfers configured.

python benchmarks/console.py [EVENTS]

The log is the events of a few real runs, repeated under other names over 25 days. It is built once, and kept in the
temporary folder; delete that folder after a change of format.
"""

import hashlib
import html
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
from urllib.parse import urlencode

import httpx

from ferrybus.bus.sqlite_file import LogFile

COMMAND = str(Path(sys.executable).with_name("ferrybus"))
TRANSFERS, DAYS, LIMIT_MS, REPEATS = 1000, 25, 200, 5
OTHER_PARTS = """
routines:
  nightly:
    tasks:
      fetch: {type: shell, command: [echo, fetched]}
      book: {type: shell, command: [echo, booked], after: {fetch: succeeded}}
      warn: {type: shell, command: [echo, warned], after: {fetch: failed}}
addins:
  view: {type: transfer_view}
"""
FILTERS = (
    'EntryType = "Error"',
    'Type = "file.in_doubt"',
    'Type.StartsWith("file.")',
    'Transfer = "feed-0500"',
    'Transfer = "feed-0500" And ErrorLevel >= 1',
    'FileName.Contains("order-77-")',
    "TimeGenerated < DateTime.Now.AddDays(-20)",
    'Message.Contains("no such words")',
    'Message.ToLower().Contains("no such words")',
)
SEARCHES = [
    *(f"/events?{urlencode({'filter': each})}" for each in FILTERS),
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
IDS = re.compile(
    r"(?<![0-9a-f])(?:[0-9a-f]{64}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12})(?![0-9a-f])"
)


def ferrybus(folder, *arguments):
    return subprocess.run([COMMAND, *arguments], cwd=folder, capture_output=True, text=True).stdout.strip()


def configure(folder, transfers):
    text = "transfers:\n"
    for name in (f"feed-{number:04}" for number in range(transfers)):
        (folder / "in" / name).mkdir(parents=True, exist_ok=True)
        text += f"""  {name}:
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
def served(folder):
    headers = {"Authorization": f"Bearer {(folder / 'token').read_text()}", "Connection": "close"}
    command = [COMMAND, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("console at ")).split()[-1]
            with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as client:
                yield client
        finally:
            process.terminate()


def shape(address):
    """Addresses that differ only in names, ids and values are one page."""
    path, _, query = address.partition("?")
    parts = ["*" if re.search(r"\d|housekeeping", part) else part for part in path.split("/")]
    return "/".join(parts), re.sub("=[^&]*", "", query)


def timed(client, address):
    started = time.perf_counter()
    response = client.get(address)
    return (time.perf_counter() - started) * 1000, response


def measure(client):
    """The searches, and one page of each kind that links lead to. Returns how many were slow or failed."""
    waiting, misses = ["/", *SEARCHES], 0
    seen = set(map(shape, waiting))
    print(" first  median  status")
    for address in waiting:
        first, response = timed(client, address)
        median = statistics.median(timed(client, address)[0] for _ in range(REPEATS))
        misses += median > LIMIT_MS or response.is_error
        print(f"{first:6.0f}  {median:6.0f}  {response.status_code:6}  {address[:100]}", flush=True)
        for link in map(html.unescape, re.findall(r'<a [^>]*href="(/(?!api/)[^"#]*)', response.text)):
            if shape(link) not in seen:
                seen.add(shape(link))
                waiting.append(link)
    return misses


def whole_search(client, text):
    """As the page does it: until it has a hundred events, or has seen the whole log."""
    started, asked, found = time.perf_counter(), {"filter": text}, 0
    for requests in count(1):  # noqa: B007
        answer = client.get("/api/events", params=asked).json()
        found, asked = found + len(answer["events"]), asked | {"before": answer["reached"]}
        if answer["complete"] or found >= 100:
            break
    return f"{time.perf_counter() - started:6.2f} s in {requests:3} requests, {found:3} found: {text}"


def main(events="1000000"):
    folder = Path(tempfile.gettempdir(), f"ferrybus-console-benchmark-{events}")
    if not (folder / "token").exists():
        build(folder, int(events))
    with served(folder) as client:
        started = time.monotonic()
        while any(each["lag"] > 100 for each in client.get("/api/system").json()["addins"]):
            time.sleep(1)
        print(f"the view was ready after {time.monotonic() - started:.0f} s; times in ms")
        misses = measure(client)
        for text in FILTERS:
            print(whole_search(client, text), flush=True)
    print(f"{misses} failed or took over {LIMIT_MS} ms")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
