import asyncio
import socket
import time

import pytest

from ferrybus.bus.store import LogError
from ferrybus.config.home import Home
from ferrybus.service.serve import monitors
from ferrybus.service.storage.opening import open_storage
from tests.support.smtp import STALL

THREE = "a@example.com; Bea <b@example.com>; c@example.com"
with_and_without_tls = pytest.mark.parametrize("tls", ["none", "starttls", "implicit"])


def recipients(site):
    return [[each.split("@")[0] for each in mail.recipients] for mail in site.mails]


@pytest.mark.slow_except("starttls")
@with_and_without_tls
def test_mail_outlasts_a_server_that_is_down_stalls_and_defers(site, use_server, tls):
    server = use_server(tls)
    site.configure(smtp={"timeout": "500ms"})
    server.stop()
    site.log("first")
    assert "cannot reach the mail server" in site.ferrybus("monitor").err
    server.start()
    site.log("second")
    for answers, said in (
        ({"MAIL": STALL}, "did not answer in 0.5 s"),
        ({"MAIL": "451 busy"}, "451 busy"),
        ({"DATA": "451 no room"}, "451 no room"),
    ):
        server.answers = answers
        outcome, status = site.ferrybus("monitor"), site.ferrybus("status")
        assert (outcome.code, status.code, site.mails) == (1, 1, [])
        assert said in outcome.err
        assert said in status.out
    server.answers = {}
    site.configure()
    assert [("> first" in mail.text, "> second" in mail.text) for mail in site.monitor()] == [
        (True, False),
        (False, True),
    ]
    assert site.ferrybus("status").code == 0


@with_and_without_tls
def test_a_refused_recipient_makes_nobody_else_get_a_repeat(site, use_server, tls):
    server = use_server(tls)
    site.configure(to=THREE)
    server.answers = {"b@example.com": "450 greylisted", "c@example.com": "550 no such user"}
    site.log("trouble")
    assert site.ferrybus("monitor").code == 1
    del server.answers["b@example.com"]
    for _ in range(2):
        assert "c@example.com: 550 no such user" in site.ferrybus("monitor").err
    assert recipients(site) == [["a"], ["b"]]
    site.configure(to=THREE.replace("c@", "corrected@"))
    site.monitor()
    assert recipients(site) == [["a"], ["b"], ["corrected"]]
    assert len({(mail.id, mail.message["Date"]) for mail in site.mails}) == 1


def test_a_refused_mail_stays_until_it_is_retried_or_dropped(site):
    site.server.answers = {"DATA": "554 looks like spam"}
    for message in ("one", "two"):
        site.log(message)
        site.ferrybus("monitor")
    site.server.answers = {}
    assert site.ferrybus("monitor").code == 1
    one, two = (each for each in site.ferrybus("status", "--json").json if "mail" in each)
    assert (one["state"], one["refused"]) == ("refused", {"ops@example.com": "554 looks like spam"})
    assert site.ferrybus("mail", "drop").code == site.ferrybus("mail", "drop", "nothing").code == 2
    assert site.ferrybus("mail", "drop", one["mail"]).code == 0
    assert site.ferrybus("mail", "retry", two["mail"]).code == 0
    (mail,) = site.mails
    assert mail.id == two["message_id"]
    assert "Earlier mail to ops@example.com was refused" in mail.text
    assert site.ferrybus("mail", "list").out == "No mail is waiting.\n"


def test_an_unanswered_mail_goes_again_under_its_id(site):
    site.configure(smtp={"timeout": "300ms"})
    site.server.answers = {"QUEUED": STALL}
    site.log("trouble")
    assert site.ferrybus("monitor").code == 1
    site.server.answers = {}
    site.configure()
    site.monitor()
    assert [mail.id for mail in site.mails] == [site.mails[0].id] * 2


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_it_logs_in_and_never_shows_the_password(site, use_server, tls):
    use_server(tls, login=("bus", "sälainen"))
    site.configure(smtp={"password": "wrong-secret"})
    site.log("trouble")
    outcome = site.ferrybus("monitor")
    assert "refused the login (535 5.7.8)" in outcome.err
    assert "wrong-secret" not in f"{outcome}{site.events()}"
    site.configure()
    assert len(site.monitor()) == 1


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
@pytest.mark.parametrize("fault", ["another host", "unknown authority"])
def test_nothing_goes_to_a_server_with_a_bad_certificate(site, use_server, tls, fault):
    host = "other.example" if fault == "another host" else None
    server = use_server(tls, login=("bus", "secret"), certificate_for=host)
    if not host:
        path = site.project / "ferrybus.yaml"
        path.write_text(path.read_text().replace(f'"ca_file": "{server.authority.file}", ', ""))
    site.log("trouble")
    assert "certificate of the mail server" in site.ferrybus("monitor").err
    assert (server.mails, server.logins) == ([], [])


def test_a_server_without_starttls_gets_neither_mail_nor_password(site):
    site.configure(smtp={"tls": "starttls", "user": "bus", "password": "secret"})
    site.log("trouble")
    assert "does not offer STARTTLS" in site.ferrybus("monitor").err
    assert (site.mails, site.server.logins) == ([], [])


def test_a_silent_server_does_not_fail_a_run(site):
    site.project.write("in/a.txt")
    site.log("trouble")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site.configure(smtp={"port": silent.getsockname()[1], "timeout": "200ms"})
        outcome = site.ferrybus("run", "t")
    assert (outcome.code, site.project.names("out")) == (0, ["a.txt"])
    assert "warning: mail waits" in outcome.err


def test_a_run_waits_for_a_slow_server(site, monkeypatch):
    monkeypatch.setattr(monitors, "AFTER_RUN_SECONDS", 0.05)
    site.server.on_step = lambda step: time.sleep(0.1)
    site.log("trouble")
    assert (site.ferrybus("run", "t").err, len(site.mails)) == ("", 1)


def test_a_server_that_is_slow_to_confirm_gets_a_mail_only_twice(site):
    site.configure(smtp={"timeout": "400ms"})
    site.server.on_step = lambda step: time.sleep(0.5 * (step == "QUEUED"))
    site.log("trouble")
    assert [site.ferrybus("monitor").code for _ in range(3)] == [1, 0, 0]
    assert len(site.mails) == 2


def test_a_log_that_cannot_record_a_mail_causes_no_repeat(site, monkeypatch):
    async def full(*arguments, **options):
        raise LogError("the disk is full")

    async def send_three_times():
        async with open_storage(Home(site.project / ".ferrybus"), create=False) as storage:
            service = monitors.Monitoring(site.project.load(), storage)
            await service.watchers["errors"].look(patience=0)
            with monkeypatch.context() as patch:
                patch.setattr(storage.log, "append", full)
                for _ in range(2):
                    assert "disk is full" in (await service.once([])).trouble
            return await service.once([])

    site.log("trouble")
    assert (len(asyncio.run(send_three_times()).sent), len(site.mails)) == (1, 1)


def test_runs_keep_to_the_back_off_while_monitor_tries_at_once(site):
    steps = []
    site.server.answers, site.server.on_step = {"MAIL": "451 busy"}, steps.append
    site.log("trouble")
    for _ in range(6):
        site.ferrybus("monitor")
    assert site.ferrybus("run", "t").code == 0
    assert steps == ["MAIL"] * 6
    site.server.answers = {}
    site.wait(minutes=2)
    assert site.ferrybus("run", "t").err == ""
    assert len(site.mails) == 1


def test_mail_trouble_never_causes_mail(site):
    site.configure(filter="")
    site.server.answers = {"MAIL": "451 busy"}
    site.log("trouble")
    for _ in range(3):
        site.ferrybus("monitor")
    failure = next(event for event in site.events() if event.type == "mail.failing")
    site.log("set aside", type="addin.set_aside", headers={"addin": "x"}, data={"event": failure.as_json()})
    site.log("from another bus", type="log.forwarded", data={"type": "mail.failing"})
    site.server.answers = {}
    assert (len(site.monitor()), site.monitor()) == (1, [])


def test_a_mail_whose_copy_is_lost_holds_up_no_other(site):
    site.server.answers = {"MAIL": "451 busy"}
    site.log("lost")
    site.ferrybus("monitor")
    (name,) = site.project.files(".ferrybus/content")
    (site.project / ".ferrybus/content" / name).unlink()
    site.server.answers = {}
    site.log("next")
    assert "cannot read the stored copy" in site.ferrybus("monitor").err
    assert ["> next" in mail.text for mail in site.mails] == [True]
