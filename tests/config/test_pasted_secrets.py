"""A secret that is typed where a path belongs is not quoted."""

import base64
import json
import random

import pytest

BODY = base64.b64encode(random.Random(1).randbytes(120)).decode()
SECRETS = [
    f"-----BEGIN OPENSSH PRIVATE KEY-----\n{BODY}\n-----END OPENSSH PRIVATE KEY-----",
    f"-----BEGIN PGP PRIVATE KEY BLOCK----- {BODY} -----END PGP PRIVATE KEY BLOCK-----",
    f"PuTTY-User-Key-File-3: ssh-ed25519 {BODY}",
    f"${{file:-----BEGIN PRIVATE KEY----- {BODY}}}",
    f"AccountName=a;AccountKey={BODY}",
    f"{BODY[:64]} {BODY[64:]}",
]
SERVER = {"host": "127.0.0.1", "user": "u"}


def configuration(**parts):
    local = {
        "source": {"type": "file", "path": "in", "after": "keep"},
        "destination": {"type": "file", "path": "o"},
    }
    return {"transfers": {"t": local | parts}}


@pytest.mark.parametrize("secret", SECRETS, ids=lambda text: text[:20])
@pytest.mark.parametrize(
    "place",
    [
        lambda text: {"destination": {"type": "sftp", **SERVER, "key_file": text}},
        lambda text: {"destination": {"type": "ftp", **SERVER, "password": "p", "client_key": text}},
        lambda text: {"steps": [{"type": "pgp_decrypt", "key_file": text, "allow_unsigned": True}]},
    ],
    ids=["sftp", "ftp", "pgp"],
)
def test_it_is_named_and_not_shown(project, place, secret):
    project.write("ferrybus.yaml", json.dumps(configuration(**place(secret))))
    outcome = project.ferrybus("check")
    assert "looks like a key or another secret" in outcome.err
    assert BODY[10:20] not in outcome.out + outcome.err


@pytest.mark.parametrize(
    "path", ["/MyApp/B2B/InBox/ToDo/FileBus/OutBox/MyState", "FileTransfer/PartnerData/Acme2024/StateFolder"]
)
def test_a_long_path_that_is_not_there_yet_is_a_path(project, path):
    assert project.load(json.dumps(configuration() | {"state": path}))
