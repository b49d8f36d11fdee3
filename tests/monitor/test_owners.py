import json

from tests.support.project import transfer


def configure(site, **monitor):
    owners = {"pay": "anna@example.com; lead@example.com", "orders": "lead@example.com", "rest": None}
    transfers = [
        transfer(name, path=f"in/{name}", source="quiet_for: 0", extra=f"owner: {owner}" if owner else "")
        for name, owner in owners.items()
    ]
    sections = {"smtp": site.server.settings, "monitors": {"errors": {"to_owners": True, **monitor}}}
    mail = "".join(f"{key}: {json.dumps(value)}\n" for key, value in sections.items())
    site.project.write("ferrybus.yaml", f"{mail}transfers:\n{''.join(transfers)}")


def fail(site, *names):
    for name in names:
        site.project.write(f"in/{name}/{name}-file.csv")
        site.project.write(f"out/{name}-file.csv", "older")
        assert site.ferrybus("run", name).code == 1


def test_each_owner_hears_only_of_their_own_transfers(site):
    configure(site, to="ops@example.com")
    site.server.stop()  # so that the mail waits, and is addressed again when it goes
    site.log("billing broke")
    fail(site, "pay", "orders", "rest")
    site.server.start()
    site.monitor()
    heard = {}
    for mail in site.mails:
        (to,) = mail.recipients
        known = ("pay-file", "orders-file", "rest-file", "billing broke")
        heard.setdefault(to, set()).update(each for each in known if each in mail.text)
    assert heard == {
        "anna@example.com": {"pay-file"},
        "lead@example.com": {"pay-file", "orders-file"},
        "ops@example.com": {"pay-file", "orders-file", "rest-file", "billing broke"},
    }


def test_the_commands_in_an_alert_name_the_environment(site, monkeypatch):
    configure(site)
    path = site.project / "ferrybus.yaml"
    path.write_text(path.read_text() + "environments: {live: {}}\n")
    monkeypatch.setenv("FERRYBUS_ENV", "live")
    fail(site, "orders")
    assert f"ferrybus status -c {path} --env live" in site.mails[0].text


def test_only_its_owners_are_told_of_a_recovery(site):
    configure(site)
    fail(site, "pay", "orders")
    site.unblock()
    before = len(site.mails)
    assert site.ferrybus("run", "orders").code == 0
    (mail,) = site.mails[before:]
    assert mail.recipients == ["lead@example.com"]
    assert "orders has recovered" in mail.text


def test_an_owner_who_is_in_to_gets_one_mail(site):
    configure(site, to="lead@example.com")
    fail(site, "orders")
    assert [mail.recipients for mail in site.mails] == [["lead@example.com"]]


def test_an_owner_hears_that_their_transfer_did_not_start(site):
    configure(site)
    site.log("orders: did not run at 06:00", type="schedule.missed", headers={"routine": "orders"})
    assert [mail.recipients for mail in site.monitor()] == [["lead@example.com"]]


def test_the_trouble_of_others_brings_an_owner_no_reminders_and_loses_no_repeat(site):
    def to(address):
        return [mail for mail in site.mails if mail.recipients == [address]]

    configure(site, to="ops@example.com")
    fail(site, "orders")
    for number, word in enumerate("abcdefgh"):  # 80 minutes, so the reminders after 15 and 60
        site.project.write(f"in/orders/more-{number}.csv")
        site.project.write(f"out/more-{number}.csv", "older")
        site.wait(minutes=10)
        site.log(f"{word} broke")
        site.ferrybus("run", "orders")
    assert len(to("ops@example.com")) == 9
    assert ["still failing" in mail.text for mail in to("lead@example.com")] == [False, True, True]

    site.log("i broke")
    site.ferrybus("run", "orders")
    site.wait(hours=4)
    assert [mail.recipients for mail in site.monitor()] == [["lead@example.com"]]
    assert not site.monitor()
    reported = [
        row["index"]
        for mail in to("lead@example.com")[1:]
        for row in mail.table
        if row["type"] == "file.failed"
    ]
    assert reported == [str(each.position) for each in site.events() if each.type == "file.failed"][1:]


def test_news_reaches_an_owner_whose_reminder_is_not_due(site):
    configure(site)
    fail(site, "orders", "orders", "pay")
    assert sorted(mail.recipients[0][:4] for mail in site.mails) == ["anna", "lead", "lead"]
