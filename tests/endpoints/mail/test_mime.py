"""Mail as mail programs write it."""

import email
import email.policy
import random

import pytest

from ferrybus.endpoints.imap.attachments import Heading, messages_of
from ferrybus.endpoints.imap.settings import ImapSettings, Selection
from tests.support.dovecot import mail

TEXT = "Content-Type: text/plain\n\nHello"
HTML = 'Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n<img src=3D"cid:lo=\ngo@x">'


def selection(**more):
    return Selection(ImapSettings.model_validate({"host": "h", "user": "u", "password": "p"} | more))


def part(disposition="attachment; filename=a.pdf", kind="application/pdf", body="UERG", more=""):
    headers = f"Content-Type: {kind}\nContent-Disposition: {disposition}\n"
    return f"{headers}Content-Transfer-Encoding: base64\n{more}\n{body}\n"


def multipart(*parts, kind="mixed"):
    inside = "".join(f"--{kind}\n{each}\n" for each in parts)
    return f'Content-Type: multipart/{kind};\n boundary="{kind}"\n\npreamble\n{inside}--{kind}--\n'


def read(raw, **settings):
    raw = raw if isinstance(raw, bytes) else raw.replace("\n", "\r\n").encode()
    return messages_of(Heading.read(1, len(raw), 0, raw), raw, selection(**settings))


def files(raw, **settings):
    return {each.name: each.refusal or each.body for each in read(raw, **settings)}


@pytest.mark.parametrize(
    ("parameter", "name"),
    [
        ("filename*=UTF-8''M%C3%A4rz.pdf", "März.pdf"),
        ("filename*=iso-8859-1'de'M%E4rz.pdf", "März.pdf"),
        ("\n filename*0*=utf-8''M%C3;\n filename*1*=%A4rz;\n filename*2=\".pdf\"", "März.pdf"),
        ('filename="=?utf-8?B?TcOkcnoucGRm?="', "März.pdf"),
        ('filename="=?Windows-1252?Q?M=E4?=\n\t=?Windows-1252?Q?rz.pdf?="', "März.pdf"),
        ("filename==?utf-8?Q?M=C3=A4rz.pdf?=", "März.pdf"),
        ('FILENAME="März.pdf"; size=3', "März.pdf"),
        ("filename=\"Marz.pdf\"; filename*=UTF-8''M%C3%A4rz.pdf", "Marz.pdf"),
        ("filename=my invoice.pdf", "my invoice.pdf"),
        ('filename="a long\n name; 2.pdf"', "a long name; 2.pdf"),
        ('filename="Invoice 12/2026.pdf"', "Invoice 12_2026.pdf"),
        ('filename="../../x"', "_._.._x"),
        ('filename=".."', "_."),
        ('filename=".ferrybus-1.tmp"', "_ferrybus-1.tmp"),
        ("filename*=utf-8''a%0D%0A%00b%5C%E2%80%AEfdp.exe", "a___b__fdp.exe"),
        (f'filename="{"ä" * 300}.pdf"', "ä" * 125 + ".pdf"),
        ("size=3", "attachment.pdf"),
    ],
)
def test_a_name_is_decoded_and_made_safe(parameter, name):
    assert files(multipart(TEXT, part(f"attachment; {parameter}"))) == {name: b"PDF"}


LOGO = part("inline; filename=logo.png", "image/png", more="Content-ID: <logo@x>\n")
SIGNATURE = part("attachment; filename=smime.p7s", "application/pkcs7-signature")
LAYOUTS = {
    "nothing but the file": part(),
    "name only in the type": multipart(TEXT, part("inline", 'application/pdf; name="a.pdf"')),
    "logo": multipart(multipart(multipart(TEXT, HTML, kind="alternative"), LOGO, kind="related"), part()),
    "Apple Mail": multipart(TEXT, multipart(HTML, part("inline; filename=a.pdf"), HTML), kind="alternative"),
    "signed": multipart(multipart(TEXT, part()), SIGNATURE, kind="signed"),
    "forwarded": multipart(TEXT, "Content-Type: message/rfc822\n\n" + multipart(part(), kind="mixed2")),
    "no headers in the text": multipart("\nHello --mixed\n--mixedness", part()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("line_end", ["\r\n", "\n"])
def test_only_the_attachment_is_taken(layout, line_end):
    assert files(LAYOUTS[layout].replace("\n", line_end).encode()) == {"a.pdf": b"PDF"}


def test_an_image_is_left_out_only_if_the_text_shows_it():
    assert list(files(multipart(TEXT, LOGO))) == ["logo.png"]
    assert list(files(LAYOUTS["logo"], inline_images=True)) == ["logo.png", "a.pdf"]
    assert read(LAYOUTS["logo"])[0].headers["left_out"] == "logo.png"


def test_attachments_of_one_name_are_numbered():
    found = read(multipart(part(), part("attachment; filename=A.pdf"), part()))
    assert [each.name for each in found] == ["a.pdf", "A_1.pdf", "a_2.pdf"]
    assert len({each.id for each in found}) == 3


def nested(depth):
    return multipart(nested(depth - 1), kind=f"x{depth}x") if depth else part()


@pytest.mark.parametrize(
    ("raw", "why"),
    [
        (TEXT, "has no attachment."),
        (multipart(part("attachment; filename=a.txt")), "has no attachment to take, only a.txt."),
        (multipart(part(body="UERGU")), "is damaged"),
        (multipart(part(body="UE!G")), "is damaged"),
        (multipart(part()).removesuffix("--mixed--\n"), "is cut off"),
        (part().replace("base64", "x-uuencode"), "unknown encoding"),
        (multipart(TEXT, part("attachment; filename=winmail.dat", "application/ms-tnef")), "Rich Text"),
        (part("attachment; filename=smime.p7m", "application/pkcs7-mime"), "is encrypted"),
        (multipart(TEXT, part(), kind="encrypted"), "is encrypted"),
        (multipart(*[part()] * 500), "over 500 parts"),
        (f"{TEXT}\nbegin 644 a.pdf\n#4$1&\n`\nend\n", "a.pdf in the mail '' from nobody is uuencoded"),
        (nested(21), "over 20 deep"),
    ],
    ids=lambda value: value[-20:],
)
def test_what_cannot_be_taken_is_refused_with_the_reason(raw, why):
    (only,) = read(raw, match="*.pdf", reject_to="Rejected")
    assert why in only.refusal


@pytest.mark.parametrize(
    "raw",
    [
        TEXT,
        multipart(HTML, LOGO, kind="related"),
        multipart(part("attachment; filename=a.txt")),
        multipart(TEXT, "Content-Type: message/rfc822\n\n" + part(), kind="report"),
    ],
    ids=["reply", "logo", "other file", "bounce"],
)
def test_a_mail_with_nothing_to_take_is_no_fault(raw):
    assert read(raw, match="*.p*") == []


@pytest.mark.parametrize("header", ["From: " + "(" * 1500, "From:", "Subject: =?utf-7?q?+2D0-?="], ids=len)
def test_a_header_that_python_cannot_read_stops_nothing(header):
    assert files(f"{header}\n{part()}") == {"a.pdf": b"PDF"}


def test_any_bytes_come_out_as_they_went_in_and_as_python_reads_them():
    chance = random.Random(0)
    for size in (0, 1, 2, 3, 57, 58, 2**20 + 1):
        content, message = chance.randbytes(size), mail()
        message.add_attachment(content, "application", "pdf", filename="a")
        message.add_attachment("ä = b \n--\n" * (size % 99), filename="b", cte="quoted-printable")
        message.add_attachment("ä\n\n" * (size % 99), filename="c", cte="8bit")
        parsed = email.message_from_bytes(bytes(message), policy=email.policy.default)
        expected = {each.get_filename(): each.get_payload(decode=True) for each in parsed.iter_attachments()}
        assert files(bytes(message)) == expected | {"a": content}


def test_a_mangled_mail_gives_files_or_a_reason():
    chance, whole = (
        random.Random(1),
        multipart(LAYOUTS["signed"], part("attachment; filename*0*=x''%4"), kind="y"),
    )
    for _ in range(300):
        raw = bytearray(f"From: A <a@b>\nSubject: =?utf-8?q?a?=\n{whole}".encode())
        for _ in range(4):
            raw[chance.randrange(len(raw))] = chance.choice(b"\0\n\"'*=?;:<(%\xff0")
        assert read(bytes(raw), reject_to="Rejected")


@pytest.mark.parametrize(
    ("sender", "subject", "taken"),
    [
        ("Billing <Billing@ACME.example>", "[EXT] Invoice 7", True),
        ("Acme, Billing <billing@acme.example>", "=?utf-8?q?=5BEXT=5D?=\r\n invoice", True),
        ("billing@acme.example (Billing)", "[EXT] Invoice", True),
        ('"billing@acme.example" <x@other.example>', "[EXT] Invoice", False),
        ("billing@acme.example <x@other.example>", "[EXT] Invoice", False),
        ("billing@acme.example.other.example", "[EXT] Invoice", False),
        ("billing@acme.example", "E Invoice", False),
    ],
)
def test_mail_is_chosen_by_address_and_subject(sender, subject, taken):
    heading = Heading.read(1, 1, 0, f"From: {sender}\r\nSubject: {subject}\r\n\r\n".encode())
    chooser = selection(**{"from": "*@acme.example", "subject": "[EXT] Invoice*"})
    assert chooser.takes_mail(heading.sender, heading.subject) == taken
