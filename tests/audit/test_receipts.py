import codecs
import hashlib
import shutil
import subprocess

import pytest

from tests.support.servers import require_program


@pytest.fixture
def receipt(bus):
    bus.write("erp/a.txt", "order 17")
    bus.ok("run", "routed")
    bus.wait(days=400)
    bus.clean("log")
    bus.ok("receipt", "a.txt", "-o", "receipt.txt")
    bus.ok("audit", "key", "-o", "key.pub")
    return (bus / "receipt.txt").read_bytes()


def check(bus, content, key="key.pub"):
    return bus.ferrybus("check-receipt", bus.write("given", content), "--key", key)


def test_it_is_checked_with_the_public_key_alone_however_it_was_saved(bus, receipt):
    shutil.rmtree(bus / ".ferrybus")
    (bus / "ferrybus.yaml").unlink()
    windows = receipt.replace(b"\n", b"\r\n")
    for saved in (receipt, receipt.rstrip(), codecs.BOM_UTF8 + windows, windows.decode().encode("utf-16")):
        outcome = check(bus, saved)
        assert outcome.code == 0
        assert all(
            each in outcome.out for each in ("bank", "archive", hashlib.sha256(b"order 17").hexdigest())
        )


def test_anything_else_is_refused(bus, receipt):
    bus.ok("audit", "checkpoint", "-o", "checkpoint")
    for content, complaint in (
        (receipt.replace(b'"17"', b'"18"'), "has been changed"),
        (receipt[:-60], "cut short"),
        (receipt + b"and paid\n", "added to"),
        (b"\xff\x00 a photo", "not a receipt"),
        ((bus / "checkpoint").read_bytes(), "not a receipt"),
    ):
        outcome = check(bus, content)
        assert (outcome.code, complaint in outcome.err) == (1, True), outcome
    assert "cannot vouch for itself" in check(bus, receipt, key="receipt.txt").err
    (bus / ".ferrybus/keys/audit").unlink()
    later = bus.ok("receipt", "a.txt").out
    assert "another key" in check(bus, later).err
    bus.ok("audit", "key", "-o", "both.pub")
    assert (check(bus, later, "both.pub").code, check(bus, receipt, "both.pub").code) == (0, 0)


def test_openssh_checks_it_as_the_manual_says(bus, receipt):
    require_program("ssh-keygen", "openssh-client")
    script = """
        sed '/^-----BEGIN/,$d' receipt.txt > receipt.json
        sed -n '/^-----BEGIN/,$p' receipt.txt > receipt.sig
        ssh-keygen -Y verify -f key.pub -I ferrybus -n ferrybus-receipt -s receipt.sig < receipt.json
    """
    for content, is_good in ((receipt, True), (receipt.replace(b'"17"', b'"18"'), False)):
        bus.write("receipt.txt", content)
        assert (subprocess.run(script, shell=True, capture_output=True).returncode == 0) == is_good


def test_a_file_in_a_batch_gets_the_delivery_of_the_batch(bus):
    bus.set_up(source="batch: {name: all.zip}")
    bus.write("in/a.txt")
    bus.send("b.txt")
    assert hashlib.sha256((bus / "out/all.zip").read_bytes()).hexdigest() in bus.ok("receipt", "a.txt").out


def test_none_is_signed_for_an_unclear_name_or_a_changed_record(bus):
    for content in ("one", "two"):
        bus.send("a.txt", content)
        (bus / "bank/a.txt").unlink()
    assert "2 files fit" in bus.ferrybus("receipt", "a.txt").err
    assert "has no file" in bus.ferrybus("receipt", "bank").err
    bus.ok("receipt", sha256 := hashlib.sha256(b"two").hexdigest())
    bus.tamper("UPDATE trail SET text = replace(text, 'a.txt', 'b.txt') WHERE number = 2")
    assert "damaged at record 2" in bus.ferrybus("receipt", sha256).err
