import shutil
import signal
import subprocess
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import pytest

from tests.support.servers import wait_until
from tests.support.smtp import STALL


@pytest.mark.slow
@pytest.mark.parametrize(("tls", "source"), [("none", "xml"), ("starttls", "bus")])
def test_a_kill_at_any_step_loses_nothing_and_repeats_at_most_one_mail(site, use_server, tls, source):
    server = use_server(tls)
    entries = "".join(
        f"<Event><EntryType>Error</EntryType><Message>fault-{n}</Message></Event>" for n in (1, 2)
    )
    site.project.write("events.xml", f"<Events>{entries}</Events>")
    events = {"events": {"type": "xml", "path": "events.xml"}} if source == "xml" else {}
    # Either mail may be queued first, so both must take the same number of steps.
    a, b = ({"to": f"{who}@example.com;late@example.com"} for who in "ab")
    site.configure(monitors={"a": a | events, "b": b})
    command, repeats = [sys.executable, Path(__file__).with_name("victim.py")], 0
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as victims:
        for step in count(1):
            shutil.rmtree(site.project / ".ferrybus", ignore_errors=True)
            site.ferrybus("start-afresh")
            server.mails.clear()
            site.log("fault-1", "fault-2")
            server.answers = {"late@example.com": "451 later"}
            print(step, file=victims.stdin, flush=True)
            code = int(victims.stdout.readline())
            server.answers = {}
            site.monitor()
            assert site.monitor() == []
            got = Counter((who, mail.id) for mail in server.mails for who in mail.recipients)
            assert sorted(who.split("@")[0] for who, _ in got) == ["a", "b", "late", "late"], step
            assert got.total() <= 5, step
            assert all("fault-1" in mail.text and "fault-2" in mail.text for mail in server.mails)
            assert site.project.files(".ferrybus/content") == {}, step
            repeats += got.total() - 4
            if code != -signal.SIGKILL:
                break
    assert step > 20
    assert repeats == 2  # only when the server had just taken one of the two mails


def test_the_service_killed_before_the_servers_answer_sends_the_same_mail_again(site):
    site.server.answers = {"QUEUED": STALL}
    site.log("disk full")
    service = site.project.start("serve", "--without", "console")
    wait_until(lambda: site.mails, "the mail")
    service.kill()
    service.wait()
    site.server.answers = {}
    site.monitor()
    first, second = site.mails
    assert first.raw == second.raw
