import shutil
from datetime import UTC, datetime, timedelta

from ferrybus.foundation import clock
from tests.support import project as support
from tests.support.gnupg import PASSPHRASE, gnupg
from tests.support.sshd import Sshd

project = support.project  # the fixture


def test_sepa_payments(project, tmp_path, monkeypatch):
    shutil.copytree(support.REPOSITORY / "examples/sepa-payments", project.folder, dirs_exist_ok=True)
    payment = (project / "outbox/batch-17.xml").read_bytes()
    with gnupg() as gpg, Sshd(tmp_path / "sshd") as server:
        gpg.make("bank")
        gpg.make("acme", passphrase=PASSPHRASE)
        for name in ("bank.asc", "acme.key"):
            project.write(f"keys/{name}", (gpg.home / name).read_bytes())
        for key, value in server.settings.items():
            monkeypatch.setenv(f"SFTP_{key.upper()}", str(value))
        monkeypatch.setenv("QUIET_FOR", "10ms")
        monkeypatch.setenv("PGP_PASSPHRASE", PASSPHRASE)
        for command in (["check"], ["run", "payments"], ["verify"], ["monitor"]):
            outcome = project.ferrybus(*command)
            assert outcome.code == 0, outcome.err
        at_bank = project.files(server.home / "payments/in")
        assert sorted(at_bank) == ["batch-17.xml.done", "batch-17.xml.pgp"]
        assert gpg("--status-fd=2", "--decrypt", feed=at_bank["batch-17.xml.pgp"]) == payment
        assert gpg.good_signers == gpg.ids("acme")[:1]

        project.write("outbox/batch-18.xml", payment.replace(b"EUR", b"USD"))
        assert project.ferrybus("run", "payments").code == 1
        assert project.files(server.home / "payments/in") == at_bank

    after_easter = project.ferrybus("schedule", "payments", "--after", "2027-03-25T13:00", "--count", "1")
    assert after_easter.out.startswith("2027-03-30T06:30")
    later = datetime.now(UTC) + timedelta(days=10)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert "missed: payments" in project.ferrybus("monitor").out
