"""Which bytes come out of a message, however its sender wrapped them."""

import random
import zlib

import pytest

from ferrybus.processing_steps import BadContent, File, StepError
from tests.processing_steps import test_pgp
from tests.processing_steps.running import context_for, run_step
from tests.processing_steps.test_pgp import TEXT, decrypt, sealed, step, wrapped

gpg = test_pgp.gpg  # the fixture
ANYONE = {"signers": [], "allow_unsigned": True}
LARGE = random.Random(1).randbytes(2_000_000)
LINES = b"pay 100\r\npay 200\r\n"


def literal(data, flag=b"t"):
    body = flag + bytes(5) + data
    return b"\xcb\xff" + len(body).to_bytes(4) + body


def flagged_as_text(gpg, data, flag=b"t"):
    """With a signature of binary data, which does not cover the flag."""
    return gpg("-u", "=bank", "--detach-sign", feed=data) + literal(data, flag)


def signed(gpg, *options, by="bank", text=TEXT):
    return gpg("-u", f"={by}", *(options or ["--sign"]), feed=text)


@pytest.mark.slow_except("lines")
@pytest.mark.parametrize(
    ("data", "flag", "compression"),
    [(TEXT, b"t", "none"), (LINES, b"u", "zip"), (b"\r\r", b"t", "zlib"), (LARGE, b"t", "bzip2")],
    ids=["binary", "lines", "only CR", "large"],
)
def test_binary_data_that_is_flagged_as_text_keeps_every_byte(gpg, data, flag, compression):
    packets = flagged_as_text(gpg, data, flag)
    message = gpg("--no-literal", f"--compress-algo={compression}", "-r", "=us", "--encrypt", feed=packets)
    assert decrypt(gpg, message).read() == data
    assert decrypt(gpg, message, **ANYONE).read() == data


@pytest.mark.parametrize("data", [b"a\r\nb\n", b"a\rb\r\n", "a\r\n".encode("utf-16"), b"\0\r\n"])
def test_unsigned_data_that_is_flagged_as_text_but_is_none_keeps_every_byte(gpg, data):
    assert decrypt(gpg, wrapped(gpg, literal(data)), **ANYONE).read() == data


@pytest.mark.parametrize(("by", "values"), [("bank", {}), ("bank", ANYONE), (None, ANYONE)])
def test_true_text_mode_gives_lf_line_ends(gpg, by, values):
    assert (
        decrypt(gpg, sealed(gpg, "--textmode", by=by, text=LINES), **values).read() == b"pay 100\npay 200\n"
    )


def test_the_limit_counts_what_gpg_drops(gpg):
    with pytest.raises(StepError, match="unpacks to more than"):
        decrypt(gpg, wrapped(gpg, literal(b"\r" * 5000)), max_size="4KiB", **ANYONE)


FIRST_PASSES = {
    "binary": (signed, TEXT),
    "armoured": (lambda gpg: signed(gpg, "--armor", "-z0", "--sign"), TEXT),
    "large": (lambda gpg: signed(gpg, "--armor", "--compress-algo=bzip2", "--sign", text=LARGE), LARGE),
    "flagged as text": (lambda gpg: flagged_as_text(gpg, TEXT), TEXT),
    "cleartext": (lambda gpg: signed(gpg, "--clearsign", text=b"-1;a\r\n2;b\r\n"), b"-1;a\r\n2;b\r\n"),
}


@pytest.mark.slow_except("binary")
@pytest.mark.parametrize("way", FIRST_PASSES)
def test_a_file_signed_and_then_encrypted_is_unwrapped_and_verified(gpg, way):
    sign, data = FIRST_PASSES[way]
    message = sealed(gpg, by=None, text=sign(gpg))
    opener = step(gpg, "pgp_decrypt", key_file="us.key", signers="bank.asc")
    made = run_step(opener, File.of("a.csv.gpg.pgp", message), context := context_for())
    assert (made.name, made.read()) == ("a.csv", data)
    assert context.details["signed_by"] == gpg.fingerprints("bank")[:1]
    assert decrypt(gpg, message, **ANYONE).read() == data


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        (lambda gpg: signed(gpg, by="stranger"), "not by the signer key"),
        (lambda gpg: signed(gpg, "-z0", "--sign").replace(b"pay 100", b"pay 900"), "signature .* is bad"),
        (lambda gpg: signed(gpg, "--clearsign", text=LINES).replace(b"100", b"900"), "signature .* is bad"),
        (lambda gpg: signed(gpg) + b"pay 900", "follows the message"),
        (lambda gpg: signed(gpg, "-z0", "--sign") + literal(b"pay 900"), "follows the message"),
        (lambda gpg: signed(gpg, "--clearsign", text=LINES) + b"pay 900", "follows the message"),
        (lambda gpg: b"pay 900\n" + signed(gpg, "--clearsign", text=LINES), "not signed"),
    ],
)
def test_all_of_the_inner_message_must_be_the_signers(gpg, inner, cause):
    with pytest.raises(StepError, match=cause):
        decrypt(gpg, sealed(gpg, by=None, text=inner(gpg)))


def test_an_inner_message_that_is_cut_short_is_refused_even_where_nobody_need_sign(gpg):
    whole = signed(gpg, "-z0", "--sign")
    for end in (whole.index(TEXT) + 3, whole.index(TEXT) + len(TEXT), -5):
        with pytest.raises(BadContent, match="truncated"):
            decrypt(gpg, sealed(gpg, by=None, text=whole[:end]), **ANYONE)


def test_a_file_that_the_sender_signed_in_both_passes_is_unwrapped(gpg):
    assert decrypt(gpg, sealed(gpg, text=signed(gpg))).read() == TEXT


def test_other_openpgp_files_are_payloads_like_any_other(gpg):
    for payload in (signed(gpg, by="stranger"), signed(gpg, "--detach-sign"), gpg("--export"), sealed(gpg)):
        assert decrypt(gpg, sealed(gpg, text=payload)).read() == payload


def test_the_limit_counts_what_an_inner_message_unpacks_beside_its_data(gpg):
    inner = b"\xa3\x02" + zlib.compress(flagged_as_text(gpg, TEXT) + bytes(5_000_000))
    with pytest.raises(StepError, match="unpacks to more than"):
        decrypt(gpg, sealed(gpg, by=None, text=inner), max_size="1MiB")
