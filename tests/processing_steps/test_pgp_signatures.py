"""`pgp_sign` and `pgp_verify`, with a partner who uses gpg."""

import random

import pytest

from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.processing_steps import BadContent, File, StepContext, StepError
from ferrybus.processing_steps.checksums import signature_in
from tests.processing_steps import test_pgp
from tests.processing_steps.running import context_for, run_step
from tests.processing_steps.test_pgp import TEXT, sealed, step
from tests.processing_steps.test_pgp_content import LINES, flagged_as_text, literal, signed
from tests.support import project as support
from tests.support.gnupg import LONG_AGO, PASSPHRASE

gpg, project = test_pgp.gpg, support.project  # the fixtures
LONG_LINE = b"x" * 19_991


def verify(gpg, content, signature=None, name="a.csv.sig", signers="bank.asc"):
    values = {"signers": signers} | ({"signature": ".sig"} if signature else {})
    beside = signature and signature_in("a.csv.sig", signature)
    context = StepContext(context_for().macros, "key", checksum=beside)
    return run_step(step(gpg, "pgp_verify", **values), File.of(name, content), context)


def detached(gpg, *options, **more):
    return signed(gpg, *options, "--detach-sign", **more)


@pytest.mark.parametrize(
    ("values", "text", "name", "start"),
    [
        ({}, TEXT, "a.csv.pgp", b"\xa3"),
        ({"compress": False, "extension": "none"}, b"", "a.csv", b"\x90"),
        ({"armor": True}, TEXT, "a.csv.asc", b"-----BEGIN PGP MESSAGE"),
        ({"mode": "clear"}, b"-1;a\r\n\r\nFrom \xe4\r\n", "a.csv.asc", b"-----BEGIN PGP SIGNED MESSAGE"),
    ],
)
def test_gpg_and_pgp_verify_both_unwrap_what_is_signed(gpg, values, text, name, start):
    sign = step(gpg, "pgp_sign", key_file="rsa.key", passphrase=PASSPHRASE, **values)
    made = run_step(sign, File.of("a.csv", text))
    assert (made.name, made.read()[: len(start)]) == (name, start)
    assert gpg("--status-fd=2", "--decrypt", feed=made.read()) == text
    assert gpg.good_signers == gpg.ids("rsa")[:1]
    back = verify(gpg, made.read(), name=made.name, signers="rsa.asc")
    assert (back.name, back.read()) == ("a.csv", text)


@pytest.mark.parametrize(("values", "name"), [("", "a.csv.sig"), (", extension: .asc", "a.csv.asc")])
def test_a_detached_signature_by_each_key_is_delivered_beside_the_unchanged_file(gpg, project, values, name):
    keys = f"key_file: [{gpg.home}/us.key, {gpg.home}/bank.key]"
    project.configure(extra=f"steps: [{{type: pgp_sign, mode: detached, {keys}{values}}}]")
    project.write("in/a.csv", TEXT)
    assert project.ferrybus("run", "t").code == 0
    assert (project.names("in"), project.names("out")) == ([], ["a.csv", name])
    assert project.files("out")[name].startswith(b"-----BEGIN PGP SIGNATURE") == name.endswith(".asc")
    gpg("--status-fd=2", "--verify", project / f"out/{name}", project / "out/a.csv")
    assert {*gpg.good_signers} == {gpg.ids("us")[0], gpg.ids("bank")[0]}
    assert project.files("out")["a.csv"] == TEXT


@pytest.mark.parametrize("line", [b"padded  \r\n", b"tab\t", b"cr\r\r\n", b"cr\r", b"a\0b\n", LONG_LINE])
def test_text_that_would_not_come_out_as_it_is_gets_no_clear_signature(gpg, line):
    with pytest.raises(StepError, match=r"line 2 .* another 'mode'"):
        run_step(step(gpg, "pgp_sign", key_file="us.key", mode="clear"), File.of("a", b"fine\n" + line))


def test_the_longest_line_that_is_signed_in_clear_comes_out_whole(gpg):
    text = b"-" * 19_987 + b"\n"
    made = run_step(step(gpg, "pgp_sign", key_file="bank.key", mode="clear"), File.of("a", text))
    assert gpg("--decrypt", feed=made.read()) == verify(gpg, made.read()).read() == text


def test_keys_are_checked_and_their_expiry_is_reported(gpg):
    with pytest.raises(SettingError, match="is locked"):
        step(gpg, "pgp_sign", key_file="rsa.key").check()
    with pytest.raises(SettingError, match="holds a private key"):
        step(gpg, "pgp_verify", signers="us.key").check()
    sign = step(gpg, "pgp_sign", key_file="expired.key")
    for each in (sign, step(gpg, "pgp_verify", signers="expired.asc")):
        assert [expiry.when.year for expiry in each.expiries()] == [2020]
    with pytest.raises(FerrybusError, match="expired on 2020-12-31"):
        run_step(sign, File.of("a", TEXT))


def test_a_signed_message_gives_exactly_the_signed_bytes(gpg):
    large = random.Random(2).randbytes(2_000_000)
    assert verify(gpg, signed(gpg, "-z0", "--sign", text=large)).read() == large
    assert verify(gpg, flagged_as_text(gpg, TEXT)).read() == TEXT
    padded = signed(gpg, "--clearsign", text=LINES).replace(b"pay 100", b"pay 100 \t")
    assert verify(gpg, padded).read() == LINES


def test_a_detached_signature_reads_the_same_however_it_is_saved(gpg):
    binary, windows = detached(gpg), detached(gpg, "--armor").decode().replace("\n", "\r\n")
    for saved in (binary, binary + b"\0\0\n", windows.encode("utf-8-sig"), windows.encode("utf-16")):
        assert verify(gpg, TEXT, saved).read() == TEXT
    assert verify(gpg, b"", detached(gpg, text=b"")).read() == b""
    assert verify(gpg, LINES, detached(gpg, "--textmode", "-u", "=stranger", text=LINES)).read() == LINES


# The file, its detached signature if any, the signers, and the message.
REFUSED = {
    "changed": (lambda gpg: (TEXT + b"0", detached(gpg)), "bank", "is bad"),
    "stranger": (lambda gpg: (TEXT, detached(gpg, by="stranger")), "bank", "file is signed by .*, not by"),
    "revoked": (lambda gpg: (TEXT, detached(gpg)), "revoked", "is revoked"),
    "expired key": (
        lambda gpg: (TEXT, detached(gpg, LONG_AGO, by="expired")),
        "expired",
        "which has expired",
    ),
    "expired signature": (
        lambda gpg: (TEXT, detached(gpg, LONG_AGO, "--default-sig-expire=1d")),
        "bank",
        "signature has expired",
    ),
    "half a signature": (lambda gpg: (TEXT, detached(gpg)[:50]), "bank", "not a whole detached"),
    "a message as signature": (lambda gpg: (b"pay 900", signed(gpg)), "bank", "not a whole detached"),
    "data in the signature": (
        lambda gpg: (b"pay 900", flagged_as_text(gpg, TEXT)),
        "bank",
        "not a whole detached",
    ),
    "of a key": (
        lambda gpg: (
            TEXT,
            gpg("--dearmor", feed=b"-----BEGIN" + gpg.revocation("bank").split(b"-----BEGIN")[1]),
        ),
        "bank",
        "no signature of a file",
    ),
    "huge signature": (lambda gpg: (TEXT, detached(gpg) * 400), "bank", "over 32 KiB"),
    "long line": (
        lambda gpg: (LONG_LINE, detached(gpg, "--textmode", text=LONG_LINE)),
        "bank",
        "line 1 has over",
    ),
    "unsigned": (lambda gpg: (TEXT, None), "bank", "does not start as a signed.*'signature'"),
    "only wrapped": (lambda gpg: (gpg("--store", feed=TEXT), None), "bank", "is not signed"),
    "UTF-16": (
        lambda gpg: (signed(gpg, "--clearsign", text=LINES).decode().encode("utf-16"), None),
        "bank",
        "saved as UTF-16",
    ),
    "empty": (lambda gpg: (b"", None), "bank", "is empty"),
    "encrypted": (lambda gpg: (sealed(gpg, "--armor"), None), "bank", "Use 'pgp_decrypt'"),
    "only a signature": (lambda gpg: (detached(gpg), None), "bank", "is a detached signature"),
    "truncated": (lambda gpg: (signed(gpg)[:-20], None), "bank", "truncated"),
    "forged": (lambda gpg: (signed(gpg, "-z0", "--sign").replace(b"100", b"900"), None), "bank", "is bad"),
    "more data": (lambda gpg: (signed(gpg, "-z0", "--sign") + literal(b"900"), None), "bank", "follows"),
    "text before": (
        lambda gpg: (b"900\n" + signed(gpg, "--clearsign", text=LINES), None),
        "bank",
        "not start",
    ),
    "text after": (lambda gpg: (signed(gpg, "--clearsign", text=LINES) + b"900", None), "bank", "follows"),
    "stranger's text": (
        lambda gpg: (signed(gpg, "--clearsign", by="stranger", text=LINES), None),
        "bank",
        "not by the signer key",
    ),
}


@pytest.mark.slow_except("changed")
@pytest.mark.parametrize("case", REFUSED)
def test_a_file_is_refused_with_the_cause(gpg, case):
    make, signers, words = REFUSED[case]
    with pytest.raises(StepError, match=words) as caught:
        verify(gpg, *make(gpg), signers=f"{signers}.asc")
    mended_here = ("stranger", "expired key", "stranger's text")
    assert isinstance(caught.value, BadContent) == (case not in mended_here)


def test_a_file_waits_for_its_signature_and_a_bad_one_loses_nothing(gpg, project):
    verifying = f"steps: [{{type: pgp_verify, signers: {gpg.home}/bank.asc, signature: .sig}}]"
    project.configure(source="reject_to: rejected", extra=verifying)
    for name in ("good", "late", "bad", "foreign"):
        project.write(f"in/{name}.csv", TEXT)
    project.write("in/good.csv.sig", detached(gpg))
    project.write("in/bad.csv.sig", wrong := detached(gpg, text=LINES))
    project.write("in/foreign.csv.sig", detached(gpg, by="stranger"))
    assert project.ferrybus("run", "t").code == 1
    assert project.files("out") == {"good.csv": TEXT}
    assert project.names("in") == ["foreign.csv", "foreign.csv.sig", "late.csv"]
    assert project.files("rejected").items() >= {"bad.csv": TEXT, "bad.csv.sig": wrong}.items()

    project.write("in/late.csv.sig", detached(gpg, "--armor"))
    project.write("in/foreign.csv.sig", detached(gpg, "--armor"))
    assert project.ferrybus("run", "t").code == 0
    assert (project.names("in"), project.names("out")) == ([], ["foreign.csv", "good.csv", "late.csv"])


def test_a_detached_signature_is_never_named_apart_from_its_file(gpg, project):
    sign = f"type: pgp_sign, mode: detached, key_file: {gpg.home}/us.key"
    for destination in ("name: '%Sequence%_*'", "name: '*.xml'", "name: fixed", "if_exists: number"):
        project.configure(destination=destination, extra=f"steps: [{{{sign}}}]")
        assert "would part the signature from its file" in project.mistake()
    project.configure(destination="name: 'to_*'", extra=f"steps: [{{{sign}, name: 'P%Sequence%.csv'}}]")
    for number in (1, 2):
        project.write("in/a.csv", TEXT * number)
        assert project.ferrybus("run", "t").code == 0
    assert project.names("out") == ["to_P1.csv", "to_P1.csv.sig", "to_P2.csv", "to_P2.csv.sig"]


def test_a_file_cannot_wait_for_both_a_checksum_and_a_signature(gpg, project):
    verifying = f"{{type: pgp_verify, signers: {gpg.home}/bank.asc, signature: '*.sig'}}"
    project.configure(extra=f"steps: [{{type: validate, checksum: '*.sig'}}, {verifying}]")
    assert "signature: a file can wait for a signature or for a checksum file" in project.mistake()


def test_a_detached_signature_is_never_routed_apart_from_its_file(gpg, project):
    text = f"""
transfers:
  t:
    source: {{type: file, path: in, after: delete}}
    steps: [{{type: pgp_sign, mode: detached, key_file: {gpg.home}/us.key}}]
    routes:
      erp: {{when: {{xpath: /Order}}, destination: {{type: file, path: erp}}}}
      rest: {{when: otherwise, destination: {{type: file, path: rest}}}}
"""
    assert "conditions would part the signature from its file" in project.mistake(text)
