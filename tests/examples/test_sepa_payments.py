"""The example as a bank's customer runs it: the installed command, OpenSSH, and the bank's own GnuPG."""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.foundation import clock
from tests.support import project as support
from tests.support.gnupg import PASSPHRASE, gnupg
from tests.support.sshd import Sshd

project = support.project  # the fixture
EXAMPLE = support.REPOSITORY / "examples/sepa-payments"
PASSWORD = "correct horse battery\n"
ONE_REFUSED = """<OrgnlPmtInfAndSts><OrgnlPmtInfId>ACME-18-1</OrgnlPmtInfId><TxInfAndSts><TxSts>RJCT</TxSts>
<StsRsnInf><Rsn><Cd>AC04</Cd></Rsn><AddtlInf>Account closed</AddtlInf></StsRsnInf></TxInfAndSts></OrgnlPmtInfAndSts>"""


class Customer:
    def __init__(self, project, gpg, server):
        self.project, self.gpg, self.bank = project, gpg, server.home / "payments"
        (self.bank / "status").mkdir(parents=True)
        self._answers = 0

    def __call__(self, *arguments, code=0, typed=""):
        process = self.project.start(*arguments, stdin=subprocess.PIPE)
        out, err = process.communicate(typed)
        assert process.returncode == code, out + err
        return out + err

    def status(self, code):
        lines = map(json.loads, self("status", "--json", code=code).splitlines())
        return {each["name"]: each for each in lines if each.get("id")}

    def pay(self, number, amount="1250.50", name=None):
        text = (EXAMPLE / "outbox/batch-17.xml").read_text()
        text = text.replace("ACME-17", f"ACME-{number}").replace("1250.50", amount)
        return self.project.write(f"outbox/{name or f'batch-{number}.xml'}", text).read_bytes()

    def at_bank(self):
        """What it can decrypt, with the customer's signature and a marker."""
        found = {}
        for marker in self.bank.glob("in/*.done"):
            found[marker.stem] = self.gpg("--status-fd=2", "-d", feed=marker.with_suffix(".pgp").read_bytes())
            assert self.gpg.good_signers == self.gpg.ids("acme")[:1]
        assert len(list(self.bank.glob("in/[!.]*"))) == 2 * len(found)
        return found

    def gets_answer(self, number, status, created, *, more="", signer="bank"):
        text = (EXAMPLE / "samples/pain.002.xml").read_text().replace("ACME-17", f"ACME-{number}")
        text = text.replace("ACCP", status).replace("06:45", created)
        text = text.replace("</CstmrPmtStsRpt>", more + "</CstmrPmtStsRpt>")
        self._answers += 1
        sealed = self.gpg("-se", "-u", f"={signer}", "-r", "=acme", feed=text.encode())
        (self.bank / f"status/s{self._answers}.xml.pgp").write_bytes(sealed)


@pytest.fixture
def customer(project, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    with gnupg() as gpg, Sshd(tmp_path / "sshd") as server:
        gpg.make("bank")
        gpg.make("acme", passphrase=PASSPHRASE)
        for name in ("bank.asc", "acme.key"):
            project.write(f"keys/{name}", (gpg.home / name).read_bytes())
        for key, value in server.settings.items():
            monkeypatch.setenv(f"SFTP_{key.upper()}", str(value))
        monkeypatch.setenv("QUIET_FOR", "10ms")
        monkeypatch.setenv("CUT_OFF", "1d")  # at whatever time of day the test runs
        monkeypatch.setenv("PGP_PASSPHRASE", PASSPHRASE)
        yield Customer(project, gpg, server)


@pytest.mark.slow
def test_payments_from_approval_to_the_banks_answer(customer, monkeypatch):
    small, large = customer.pay(17), customer.pay(18, "250000.00")
    customer("run", "payments")
    assert customer.at_bank() == {"batch-17.xml": small}

    waiting = customer.status(0)["batch-18.xml"]
    for name in ("dana", "sam"):
        customer("run", "payments")
        assert list(customer.at_bank()) == ["batch-17.xml"]
        customer("user", "add", name, "--role", "operator", typed=PASSWORD)
        customer("approve", waiting["id"], "--user", name, typed=PASSWORD)
    customer("run", "payments")
    sent = {"batch-17.xml": small, "batch-18.xml": large}
    assert customer.at_bank() == sent

    customer.gets_answer(17, "ACTC", "06:40")
    customer.gets_answer(17, "ACCP", "06:45")
    customer.gets_answer(18, "ACCP", "09:00", more=ONE_REFUSED)
    assert "batch-17.xml: accepted" in customer("run", "bank-status")
    customer.gets_answer(18, "ACCP", "06:45")  # an earlier one, which is fetched later
    customer("run", "bank-status")
    (refused,) = customer.status(1).values()
    assert (refused["name"], refused["state"]) == ("batch-18.xml", "refused")
    assert "reason=AC04 Account closed" in refused["detail"]
    customer("settle", refused["id"], "--dismiss", "--reason", "paid to the new account")

    customer.gpg.make("stranger")
    customer.gets_answer(17, "RJCT", "10:00", signer="stranger")
    customer("run", "bank-status", code=1)
    customer.pay(17, name="again.xml")
    customer.pay(19, "a lot")
    customer("run", "payments", code=1)
    monkeypatch.setenv("CUT_OFF", "00:00")
    customer.pay(20)
    customer("run", "payments", code=1)
    troubles = customer.status(1)
    assert "same content" in troubles["again.xml"]["detail"]
    assert "it is late" in troubles["batch-20.xml"]["detail"]
    assert sorted(troubles) == ["again.xml", "batch-19.xml", "batch-20.xml", "s5.xml.pgp"]
    assert customer.at_bank() == sent
    customer("verify")


def test_its_schedule_and_deadlines(customer, project, monkeypatch):
    customer.pay(17)
    for command in (["check"], ["run", "payments"], ["monitor"]):
        outcome = project.ferrybus(*command)
        assert outcome.code == 0, outcome.err
    after_easter = project.ferrybus("schedule", "payments", "--after", "2027-03-25T13:00", "--count", "1")
    assert after_easter.out.startswith("2027-03-30T06:30")
    later = datetime.now(UTC) + timedelta(days=10)
    monkeypatch.setattr(clock, "now", lambda: later)
    told = project.ferrybus("monitor").out
    assert "missed: payments" in told
    assert "batch-17.xml: overdue" in told
