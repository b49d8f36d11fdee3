"""`released/` is a state folder in log format 1, as the first release wrote it. Never make it anew."""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tests.support.smtp import MailServer

RELEASED = Path(__file__).with_name("released")
WRITTEN = datetime(2027, 1, 1, 1, tzinfo=UTC)
MODIFIED = {"kept": 1798765015582210082, "doubt": 1798765015582350182, "failed": 1798765015582413352}


def unpack(site, port):
    shutil.copytree(RELEASED / "content", site / ".ferrybus/content")
    with closing(sqlite3.connect(site / ".ferrybus/log.sqlite")) as log:
        log.executescript((RELEASED / "log.sql").read_text().replace("/srv/bridge", str(site.folder)))
    text = (RELEASED / "ferrybus.yaml").read_text()
    site.write("ferrybus.yaml", text.replace("port: 2525", f"port: {port}, tls: none"))
    for name, time in MODIFIED.items():
        os.utime(site.write(f"{name}/{name}.txt", f"the {name} file"), ns=(time, time))
    (site / "retained").mkdir()
    site.offset = WRITTEN - datetime.now(UTC)


def test_it_opens_whole_and_survives_cleaning(site, tmp_path):
    server = MailServer(tmp_path)
    unpack(site, server.port)
    assert len(site.events()) == (RELEASED / "log.sql").read_text().count('INSERT INTO "events"')
    assert site.on_log(lambda log: log.cursors()) == {"addin/copy": 38, "monitor/errors": 38}
    site.ok("verify")
    site.wait(days=400)
    server.start()
    try:
        site.clean()
        site.ok("monitor")
        subjects = [each.subject for each in server.mails]
        assert any("doubt needs a decision" in each for each in subjects)
        assert any("failed is failing" in each for each in subjects)
        assert '"position":39' in (site / "events.jsonl").read_text().replace(" ", "")
        assert [each.headers["transfer"] for each in site.events("file.delivered")] == ["retained"]
        site.ok("verify")

        site.ok("fetch", "retained.txt", "-o", "copy")
        assert (site / "copy").read_text() == "the retained file"
        site.write("kept/next.txt", "next")
        site.ok("run", "kept")
        assert site.files("out") == {"2-next.txt": b"next"}
        assert (site.ferrybus("run", "doubt").code, site.files("unsure")) == (1, {})
        site.ok("resolve", "d24a2225977cbc10", "--resend")
        site.ok("run", "doubt")
        site.ok("run", "failed")
    finally:
        server.stop()
    assert site.files("unsure") == {"doubt.txt": b"the doubt file"}
    assert site.files("taken") == {"failed.txt": b"the failed file"}
    site.ok("verify")
