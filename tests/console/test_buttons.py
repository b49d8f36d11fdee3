"""Buttons against a real service, with the command's answer beside theirs."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tests.support.console import ServedConsole
from tests.support.project import REPOSITORY, config, project
from tests.support.service import eventually
from tests.support.smtp import MailServer

__all__ = ["project"]


def api_of(served):
    token = served.token("--role", "operator")
    return httpx.Client(
        base_url=served.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60
    )


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        numbers = re.findall(
            r'"message": ?"invoice (\d+)"', self.rfile.read(int(self.headers["Content-Length"])).decode()
        )
        is_taken = self.server.bad not in numbers
        self.server.taken += numbers * is_taken
        self.send_response(200 if is_taken else 500)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.bad, server.taken = "25", []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.slow_except("structured")
@pytest.mark.parametrize("mode", ["structured", "batch"])
def test_skip_names_and_sets_aside_the_event_that_fails(project, hook, mode):
    url, numbers = f"http://127.0.0.1:{hook.server_port}/", list(map(str, range(1, 31)))
    project.write(
        "ferrybus.yaml",
        f"addins:\n  hook: {{type: webhook, url: '{url}', mode: {mode}, filter: Source = \"billing\"}}",
    )
    for number in numbers:
        project.ferrybus("log", f"invoice {number}", "--source", "billing")
    served = ServedConsole(project)
    with api_of(served) as api:
        stuck = eventually(lambda: api.get("/api/system").json()["addins"][0]["stuck_at"])
        assert stuck["message"] == "invoice 25"
        assert (
            f"stuck at event {stuck['position']}, log.message: invoice 25" in project.ferrybus("status").out
        )
        dialog = re.search("<dialog>.*?</dialog>", api.get("/system").text, re.DOTALL)[0]
        assert ("invoice 25" in dialog, "answered 500" in dialog) == (True, True)
        assert project.ferrybus("addin", "skip", "hook", stuck["position"] - 1).code == 1
        assert api.post("/api/addins/hook/skip", json={"position": stuck["position"]}).is_success
        eventually(lambda: "30" in hook.taken)
        (aside,) = api.get("/api/system").json()["set_aside"]
        assert (aside["message"], "answered 500" in aside["error"]) == ("invoice 25", True)
        hook.bad = None
        api.post("/api/addins/hook/retry")
        eventually(lambda: "25" in hook.taken)
    assert sorted(hook.taken, key=int) == numbers


@pytest.mark.slow
def test_the_manuals_first_addin_writes_each_event_once_when_one_fails(project):
    manual = (REPOSITORY / "docs/how-to/addins.md").read_text()
    code, settings = (re.search(f"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("python", "yaml"))
    project.write(
        "plugins/errors.py",
        code.replace("{event.message}", "{event.message} {1 // (int(event.message) - 3)}"),
    )
    project.write("ferrybus.yaml", settings)
    for number in range(1, 6):
        project.ferrybus("log", number, "--level", "error")
    served = ServedConsole(project)
    eventually(lambda: Path("errors.txt").exists() and " 5 " in Path("errors.txt").read_text())
    served.stop()
    assert re.findall(r": (\d) ", Path("errors.txt").read_text()) == ["1", "2", "4", "5"]


@pytest.mark.slow
def test_retry_sends_waiting_mail_at_once_and_only_then_is_there_a_last_mail(project, tmp_path):
    server = MailServer(tmp_path, "starttls", login=("bus", "right")).start()
    smtp = server.settings | {"ca_file": str(server.settings["ca_file"])}
    own = {
        "to": "own@example.com",
        "body": "{% for each in events %}<a href='{{ each.link }}'>open</a>{% endfor %}",
    }
    server.login = ("bus", "not yet")  # after a refused login, the pause is five minutes
    project.write(
        "ferrybus.yaml",
        config(source="quiet_for: 0")
        + f"smtp: {smtp}\nmonitors: {{errors: {{to: ops@example.com}}, own: {own}}}",
    )
    project.write("in/a.txt")
    project.write("out/a.txt", "in the way")
    try:
        served = ServedConsole(project)
        with api_of(served) as api:
            api.post("/api/routines/t/run")
            eventually(lambda: any(each["error"] for each in api.get("/api/system").json()["mail"]))
            assert api.get("/api/system").json()["monitors"][0]["last_mail"] is None
            assert "last mail" not in project.ferrybus("status").out
            server.login = ("bus", "right")
            assert api.post("/api/mail/all/retry").is_success
            eventually(lambda: api.get("/api/system").json()["monitors"][0]["last_mail"])
            (alert,) = (
                each for each in api.get("/api/overview").json()["alerts"] if each["subject"] == "a.txt"
            )
            eventually(lambda: len({each.recipients[0] for each in server.mails}) == 2)
        own, default = (
            next(each for each in server.mails if to in each.recipients)
            for to in ("own@example.com", "ops@example.com")
        )
        assert all(served.url + alert["link"] in each for each in (own.html, default.html, default.text))
    finally:
        server.stop()


@pytest.mark.slow
def test_trying_again_uses_the_stylesheet_that_was_just_saved(project):
    sheet = '<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform">'
    sheet += '<template match="/">{}</template></stylesheet>'
    project.write("s.xsl", sheet.format('<message terminate="yes">old</message>'))
    project.configure(extra="steps: [{type: xslt, stylesheet: s.xsl}]")
    project.write("in/a.xml", "<a/>")
    (failed,) = project.ferrybus("run", "t", "--json").json[0]["failed"]
    with api_of(ServedConsole(project)) as api:
        url = f"/api/transfers/files/{failed['id']}"
        eventually(lambda: api.get(url).is_success)
        project.write("s.xsl", sheet.format('<new xmlns=""/>'))
        run = api.post(f"{url}/retry").json()["run_id"]
        eventually(
            lambda: api.get(f"/api/routines/t/runs/{run}").json()["state"] not in ("queued", "running")
        )
    assert b"<new" in project.files("out")["a.xml"]


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["", "schedule: {cron: '0 0 29 2 *'}"])
def test_a_decision_to_send_starts_a_run_unless_a_schedule_will(project, schedule):
    project.configure(extra=schedule)
    for name in ("button", "command"):
        project.write(f"in/{name}")
        project.write(f"out/{name}", "in the way")
    ids = {each["name"]: each["id"] for each in project.ferrybus("run", "t", "--json").json[0]["failed"]}
    for name, id in ids.items():
        project.ferrybus("resolve", id, "--discard")
        (project / "out" / name).unlink()
    project.ferrybus("run", "t")
    with api_of(ServedConsole(project)) as api:
        url = f"/api/transfers/files/{ids['button']}"
        eventually(lambda: api.get(url).is_success and api.get("/api/system").json()["nodes"])
        answers = [api.post(f"{url}/resolve", json={"decision": "resend"}).json()["message"]]
        eventually(lambda: schedule or project.names("out") == ["button"])
        answers.append(project.ferrybus("resolve", ids["command"], "--resend").out)
        eventually(lambda: schedule or project.names("out") == ["button", "command"])
    expected = "The next run of t carries that out" if schedule else "A run of t is queued"
    assert all(expected in each for each in answers), answers
