import json
import os
import random
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from ferrybus.config.checks.expiry import find_expiring, record_expiring
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.processing_steps import STEPS, BadContent, File, StepError
from ferrybus.processing_steps.pgp import envelope
from ferrybus.processing_steps.pgp.home import temporary_home
from ferrybus.processing_steps.shared import Shared
from ferrybus.service.storage.opening import open_storage
from tests.processing_steps.running import context_for, run_step
from tests.support import project as support
from tests.support.gnupg import LONG_AGO, PASSPHRASE, gnupg
from tests.support.project import config
from tests.support.servers import wait_until
from tests.support.service import Served

project = support.project  # the fixture
TEXT = b"pay 100\r\nto S\xe4hk\xf6\n\0"
MONTH = 30 * 86400


@pytest.fixture(scope="module")
def gpg():
    with gnupg() as gpg:
        for name in ("us", "bank", "stranger"):
            gpg.make(name)
        gpg.make("rsa", ("rsa2048", "rsa2048"), passphrase=PASSPHRASE)
        gpg.make("expired", expires=("1y", "never"))
        gpg.make("ending", expires=("never", "20900601T120000"))
        (gpg.home / "revoked.asc").write_bytes((gpg.home / "bank.asc").read_bytes() + gpg.revocation("bank"))
        yield gpg


def step(gpg, kind, **values):
    plugin = STEPS.load(kind, gpg.home)
    return plugin(plugin.settings_model().parse(values, gpg.home))


def decrypt(gpg, message, name="a.xml.pgp", **values):
    values = {"key_file": "us.key", "signers": "bank.asc"} | values
    return run_step(step(gpg, "pgp_decrypt", **values), File.of(name, message))


def sealed(gpg, *options, by="bank", to="us", text=TEXT):
    signing = ["--sign", "-u", f"={by}"] if by else []
    return gpg(*options, *signing, "-r", f"={to}", "--encrypt", feed=text, passphrase=PASSPHRASE)


def wrapped(gpg, packets):
    return gpg("--no-literal", "-z0", "-r", "=us", "--encrypt", feed=packets)


def signed(gpg):
    return gpg("-z0", "-u", "=bank", "--sign", feed=TEXT)


@pytest.mark.parametrize(
    ("own", "values", "name"),
    [("us", {}, "-a.xml.pgp"), ("rsa", {"armor": True, "passphrase": PASSPHRASE}, "-a.xml.asc")],
)
def test_gpg_decrypts_and_verifies_what_is_encrypted(gpg, own, values, name):
    encrypt = step(
        gpg, "pgp_encrypt", recipients=["bank.asc", "rsa.asc"], sign_key_file=f"{own}.key", **values
    )
    encrypt.check()
    made = run_step(encrypt, File.of("-a.xml", TEXT), context := context_for())
    assert (made.name, made.read().startswith(b"-----BEGIN")) == (name, "armor" in values)
    assert gpg("--status-fd=2", "--decrypt", feed=made.read(), passphrase=PASSPHRASE) == TEXT
    assert gpg.good_signers == gpg.ids(own)[:1]
    assert context.details["recipients"] == [gpg.fingerprints(each)[0] for each in ("bank", "rsa")]


@pytest.mark.parametrize(
    "options",
    [
        ["--armor", "--comment", "a: b", "--set-filename", "../../evil"],
        ["--cipher-algo=CAST5", "--compress-algo=bzip2", "--digest-algo=SHA1"],
        ["--cipher-algo=3DES", "--throw-keyids", "--for-your-eyes-only", "--output=-"],
    ],
)
def test_what_gpg_sends_is_decrypted_under_the_name_of_the_file(gpg, options):
    message = sealed(gpg, *options, by="rsa", to="rsa")
    values = {"key_file": ["us.key", "rsa.key"], "passphrase": PASSPHRASE, "signers": ["bank.asc", "rsa.asc"]}
    made = decrypt(gpg, message, "A.xml.GPG", **values)
    assert (made.name, made.read()) == ("A.xml", TEXT)


def test_one_known_signature_of_two_is_enough(gpg):
    assert decrypt(gpg, sealed(gpg, "-u", "=stranger")).read() == TEXT


def test_an_empty_file_and_a_key_in_a_secret_work(gpg, monkeypatch):
    monkeypatch.setenv("KEY", (gpg.home / "us.key").read_text().replace("\n", " "))
    assert decrypt(gpg, sealed(gpg, text=b""), key_file=[], key="${KEY}").read() == b""


def test_going_without_a_signer_must_be_asked_for(gpg):
    with pytest.raises(ValueError, match="allow_unsigned: true"):
        step(gpg, "pgp_decrypt", key_file="us.key")
    for by in (None, "stranger"):
        assert decrypt(gpg, sealed(gpg, by=by), signers=[], allow_unsigned=True).read() == TEXT
    with pytest.raises(StepError, match="damaged or altered"):
        decrypt(gpg, flipped(sealed(gpg, by="stranger")), signers=[], allow_unsigned=True)


def flipped(message):
    return message[:-1] + bytes([message[-1] ^ 1])


REFUSED = {
    "unsigned": (lambda gpg: sealed(gpg, by=None), {}, "not signed.*{bank[0]}"),
    "stranger": (lambda gpg: sealed(gpg, by="stranger"), {}, "signed by {stranger[0]}, not by .*{bank[0]}"),
    "our own key": (lambda gpg: sealed(gpg, by="us"), {}, "signed by {us[0]}, not by"),
    "forged": (lambda gpg: wrapped(gpg, signed(gpg).replace(b"100", b"900")), {}, "{bank[0]} is bad"),
    "revoked": (sealed, {"signers": "revoked.asc"}, "{bank[0]} .* is revoked"),
    "expired": (lambda gpg: sealed(gpg, LONG_AGO, by="expired"), {"signers": "expired.asc"}, "has expired"),
    "for another": (lambda gpg: sealed(gpg, to="stranger"), {}, "to {stranger[1]}, not to your {us[1]}"),
    "altered": (lambda gpg: flipped(sealed(gpg)), {}, "damaged or altered"),
    "truncated": (lambda gpg: sealed(gpg)[:-5], {}, "truncated"),
    "text appended": (lambda gpg: sealed(gpg) + b"pay 900", {}, "follows the message"),
    "plaintext inside": (
        lambda gpg: wrapped(gpg, signed(gpg) + gpg("-z0", "--store", feed=b"pay 900")),
        {},
        "more than one plaintext",
    ),
    "bomb": (lambda gpg: sealed(gpg, text=bytes(2**22)), {"max_size": "1MiB"}, "more than 1.* MiB"),
    "wrong passphrase": (
        lambda gpg: sealed(gpg, to="rsa"),
        {"key_file": "rsa.key", "passphrase": "wrong"},
        "passphrase does not open",
    ),
}


@pytest.mark.slow_except("unsigned")
@pytest.mark.parametrize("case", REFUSED)
def test_a_message_is_refused_with_the_cause_and_the_keys(gpg, case):
    make, values, words = REFUSED[case]
    ids = {name: gpg.ids(name) for name in ("us", "bank", "stranger")}
    with pytest.raises(FerrybusError, match=words.format(**ids)) as caught:
        decrypt(gpg, make(gpg), **values)
    mended_here = ("stranger", "our own key", "expired", "for another", "bomb", "wrong passphrase")
    assert isinstance(caught.value, BadContent) == (case not in mended_here)


def test_gpg_is_stopped_when_it_only_reports_on_and_on(gpg, monkeypatch):
    monkeypatch.setattr("ferrybus.processing_steps.pgp.gnupg._MOST_STATUS", 2000)
    with pytest.raises(StepError, match="without a result"):
        decrypt(
            gpg,
            wrapped(
                gpg, gpg("-u", "=bank", "--detach-sign", feed=TEXT) * 2000 + gpg("-z0", "--store", feed=TEXT)
            ),
        )


def opened(message):
    return b"".join(envelope.encrypted_packets(File.of("a", message).open()))


def test_only_one_whole_protected_message_gets_as_far_as_gpg(gpg):
    binary, armoured = sealed(gpg), sealed(gpg, "--armor")
    for message, words in [
        (sealed(gpg, "--rfc2440", "--cipher-algo=CAST5"), "no integrity protection"),
        (signed(gpg), "not encrypted"),
        (gpg("-u", "=bank", "--clearsign", feed=TEXT), "not encrypted"),
        (gpg("--s2k-count=65536", "--symmetric", feed=TEXT, passphrase="x"), "with a password"),
        (binary + gpg("--store", feed=TEXT), "follows"),
        (binary * 2, "second message"),
        (armoured * 2, "second message"),
        (armoured + b"pay 900\n", "follows"),
        (b"pay 900\n" + armoured, "does not start"),
        (armoured[:100] + b"!" + armoured[100:], "armour is damaged"),
        (b"", "empty"),
        *((binary[:size], "truncated") for size in range(1, len(binary))),
        *((armoured[:size], "truncated") for size in range(30, len(armoured) - 1)),
    ]:
        with pytest.raises(StepError, match=words):
            opened(message)


def test_armour_reads_the_same_however_it_is_saved_or_split(gpg, monkeypatch):
    armoured = sealed(gpg, "--armor", text=random.Random(1).randbytes(20_000))
    binary, windows = gpg("--dearmor", feed=armoured), armoured.decode().replace("\n", "\r\n")
    for size in range(100, 130):
        monkeypatch.setattr(envelope, "CHUNK_SIZE", size)
        for saved in (binary + b"\0\0\n", armoured, windows.encode("utf-8-sig"), windows.encode("utf-16")):
            assert opened(saved) == binary


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"Hi,\n{text}Regards".replace("\n", "\n\n>\xa0 ").encode("utf-8-sig"),
        lambda text: text.replace("\n\n", "\nComment: Pankki Öy\n").encode("cp1252"),
        lambda text: text.replace(" ", "\xa0").encode(),
        None,
    ],
)
def test_a_key_is_read_as_people_save_it(gpg, tmp_path, save):
    saved = save((gpg.home / "bank.asc").read_text()) if save else gpg("--export", "=bank")
    (tmp_path / "key").write_bytes(saved)
    made = run_step(step(gpg, "pgp_encrypt", recipients=str(tmp_path / "key")), File.of("a", TEXT))
    assert gpg("--decrypt", feed=made.read()) == TEXT


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"recipients": "absent.asc"}, "cannot read the key"),
        ({"recipients": "gpg-agent.conf"}, "no whole OpenPGP key"),
        ({"recipients": "us.key"}, "holds a private key"),
        ({"recipients": "revoked.asc"}, "is revoked"),
        ({"sign_key_file": "us.asc"}, "only a public key"),
        ({"sign_key_file": "rsa.key"}, "is locked"),
        ({"sign_key_file": "rsa.key", "passphrase": "wrong"}, "does not open"),
    ],
)
def test_a_key_that_cannot_work_is_a_mistake_in_the_settings(gpg, values, words):
    with pytest.raises(SettingError, match=words):
        step(gpg, "pgp_encrypt", **{"recipients": "bank.asc"} | values).check()


def test_an_expired_recipient_fails_the_file_but_not_the_configuration(gpg):
    encrypt = step(gpg, "pgp_encrypt", recipients=["bank.asc", "expired.asc"])
    encrypt.check()
    words = f"recipient key {gpg.ids('expired')[0]} .* expired on 2020-12-31"
    with pytest.raises(FerrybusError, match=words) as caught:
        run_step(encrypt, File.of("a", TEXT))
    assert not isinstance(caught.value, StepError), "that would dead-letter a queue's messages"


def test_an_expired_key_that_another_relieves_is_not_reported(gpg):
    gpg.make("renewed", expires=("never", "1y"))
    gpg.add_subkey("renewed", "cv25519", "encr", "never")
    rolled = step(gpg, "pgp_decrypt", key_file="renewed.key", signers=["expired.asc", "bank.asc"])
    assert list(rolled.expiries()) == []


@pytest.mark.anyio
async def test_a_subkey_near_its_end_is_a_daily_warning_and_at_a_few_points_an_error(
    gpg, project, monkeypatch
):
    project.configure(extra=f"steps: [{{type: pgp_encrypt, recipients: {gpg.home}/ending.asc}}]")
    config, end = project.load(), datetime(2090, 6, 1, 12, tzinfo=UTC)
    assert find_expiring(config, MONTH) == []
    async with open_storage(config.home, create=True) as storage:
        for hours in (-31 * 24, -20 * 24, -13 * 24, -12 * 24, -50, -47, -26, -1, 1):
            monkeypatch.setattr(clock, "now", lambda hours=hours: end + timedelta(hours=hours))
            await record_expiring(config, storage.log, MONTH)
        events = await storage.log.read(types=["key.expiring", "key.unusable"])
    errors = [(each.type, each.message.split(" expire")[1][:14]) for each in events if each.level == "error"]
    assert errors == [
        ("key.expiring", "s in 13 days, "),
        ("key.expiring", "s in 2 days, o"),
        ("key.expiring", "s within a day"),
        ("key.unusable", "d on 2090-06-0"),
    ]
    assert len(events) - len(errors) == 6
    assert f"subkey {gpg.ids('ending')[1]} of the recipient key" in events[0].message
    assert "expires in 20 days, on 2090-06-01 12:00 UTC" in events[0].message


def test_unverified_plaintext_reaches_no_later_step_and_no_folder(gpg, project):
    keys = f"key_file: {gpg.home}/us.key, signers: {gpg.home}/bank.asc"
    project.configure(extra=f"steps: [{{type: pgp_decrypt, {keys}}}, {{type: backup, path: backup}}]")
    project.write("in/good.txt.pgp", sealed(gpg))
    project.write("in/bad.txt.pgp", sealed(gpg, by="stranger", text=b"forged order\n" * 50_000))
    assert project.ferrybus("run", "t").code == 1
    assert project.files("out") == {"good.txt": TEXT}
    assert list(project.files("backup").values()) == [TEXT]
    assert project.names("in") == ["bad.txt.pgp"]
    assert not any(b"forged order" in content for content in project.files().values())


def test_the_files_of_a_run_share_keyrings_which_go_with_the_run(gpg, project, monkeypatch):
    homes = []

    @contextmanager
    def noted_home():
        with temporary_home() as home:
            homes.append(home.folder)
            yield home

    monkeypatch.setattr("ferrybus.processing_steps.pgp.keys.temporary_home", noted_home)
    monkeypatch.setenv("PHRASE", PASSPHRASE)
    keys = f"key_file: {gpg.home}/rsa.key, passphrase: '${{PHRASE}}', signers: {gpg.home}/bank.asc"
    project.configure(extra=f"steps: [{{type: pgp_decrypt, {keys}}}]")
    good, foreign = sealed(gpg, to="rsa"), sealed(gpg, by="stranger", to="rsa")
    for number in range(20):
        project.write(f"in/{number:02}.pgp", foreign if number % 2 else good)
    assert project.ferrybus("run", "t").code == 1
    assert project.files("out") == {f"{number:02}": TEXT for number in range(0, 20, 2)}
    assert 2 <= len(homes) <= 5  # one for the check of the configuration, and one for each of a few cores
    assert not any(home.exists() for home in homes)


def test_a_key_that_is_replaced_during_a_run_is_used_for_the_next_file(gpg, tmp_path):
    encrypt = step(gpg, "pgp_encrypt", recipients=str(tmp_path / "key"))
    with closing(Shared()) as shared:
        for name in ("bank", "stranger"):
            (tmp_path / "key").write_bytes((gpg.home / f"{name}.asc").read_bytes())
            run_step(encrypt, File.of("a", TEXT), context := replace(context_for(), of_the_run=shared))
            assert context.details["recipients"] == gpg.fingerprints(name)[:1]


VICTIM = """
import subprocess, sys
from pathlib import Path
from ferrybus.processing_steps.pgp.key_files import read_keys
from ferrybus.processing_steps.pgp.keys import SIGNING, keyring
with keyring([(SIGNING, read_keys("key", Path(sys.argv[1])))]) as (gpg, keys):
    if sys.argv[2] == "False":  # as a gpg that works on and on
        endless = ["sh", "-c", "while sleep 1; do :; done", gpg.home.folder]
        subprocess.Popen(endless, process_group=gpg.home.process_group)
    print(gpg.home.folder, flush=True)
    sys.stdin.read()
"""


def command_of(process):
    with suppress(psutil.NoSuchProcess):  # it has just ended
        return process.cmdline()
    return []


def users_of(home):
    found = {}
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if os.fsencode(home) in (command := path.read_bytes()):
                found[int(path.parent.name)] = command
    return found


@pytest.mark.parametrize("janitor_too", [False, True])
def test_a_kill_leaves_no_key_and_no_agent(gpg, janitor_too):
    command = [sys.executable, "-c", VICTIM, gpg.home / "us.key", str(janitor_too)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as victim:
        home = Path(victim.stdout.readline().strip())
        step(gpg, "pgp_encrypt", recipients="bank.asc").check()  # it leaves a home in use alone
        assert list(home.glob("private-keys-v1.d/*"))
        assert any(each.startswith(b"gpg-agent") for each in users_of(home).values())
        if janitor_too:
            (janitor,) = (pid for pid, each in users_of(home).items() if b"janitor" in each)
            os.kill(janitor, signal.SIGKILL)
        victim.kill()
    if janitor_too:
        step(gpg, "pgp_encrypt", recipients="bank.asc").check()
    wait_until(lambda: not home.exists() and not users_of(home), "the keys and the agent to go")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["worker", "service"])
def test_a_kill_under_serve_leaves_no_key_and_no_agent(gpg, project, victim):
    project.write("in/a")
    steps = [
        {"type": "pgp_sign", "key_file": str(gpg.home / "us.key")},
        {"type": "command", "command": ["sh", "-c", f"touch {project / 'signed'}; sleep 600"]},
    ]
    served = Served(project, config(source="quiet_for: 0", extra=f"steps: {json.dumps(steps)}"))
    served.queue("t")
    wait_until((project / "signed").exists, "the signature")
    (janitor,) = (
        each
        for each in psutil.Process(served.process.pid).children(recursive=True)
        if "ferrybus-pgp-janitor" in command_of(each)
    )
    home = Path(janitor.cmdline()[-1])
    assert list(home.glob("private-keys-v1.d/*"))
    os.kill(janitor.ppid() if victim == "worker" else served.process.pid, signal.SIGKILL)
    served.process.terminate()  # or it would run the transfer again, and so clear up
    wait_until(lambda: not home.exists() and not users_of(home), "the keys and the agent to go")
