"""Real clients against one running service."""

import hashlib
import json
import os
import random
import signal
import subprocess

import paramiko
import pytest

from tests.support.mailboxes import PASSWORD, Site
from tests.support.service import eventually

DATA = random.Random(1).randbytes(700_001)
SHA256 = hashlib.sha256(DATA).hexdigest()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    accounts = {"north": {}, "south": {"subfolders": True}, "tight": {"quota": "100KB", "sessions": 1}}
    accounts["far"] = {"addresses": "192.0.2.0/24"}
    with Site(tmp_path_factory.mktemp("mailboxes"), accounts) as made:
        (made / "data").write_bytes(DATA)
        (made / "north/out/report.csv").write_bytes(DATA)
        yield made


def assert_arrived(site, name):
    assert (site / "north/in" / name).read_bytes() == DATA
    (event,) = site.events("mailbox.uploaded", file=name)
    assert (event.data["sha256"], event.data["size"], event.data["sender"]) == (SHA256, len(DATA), "north")


def assert_discarded(site, name, why, account="north"):
    assert why in site.wait_for("mailbox.discarded", file=name).message
    assert not [each for each in site.names(f"{account}/in") if each == name or "ferrybus-upload" in each]
    assert not site.events("mailbox.uploaded", file=name)


def drafts(site):
    return [each for each in (site / "north/in").glob(".ferrybus-upload-*") if each.stat().st_size]


@pytest.mark.parametrize("client", ["sftp", "sftp-temporary", "lftp", "lftp-temporary", "rclone"])
def test_a_client_uploads_and_downloads(site, client):
    before, name, back = len(site.events("mailbox.downloaded")), f"{client}.bin", f"{client}.back"
    get = f"get /out/report.csv {back}"
    lftp = [f"cd /in; put data -o {name}", f"ls /in; get /out/report.csv -o {back}"]
    steps = {
        "sftp": lambda: [site.sftp("north", f"put -fp data /in/{name}\nls -l /in\n{get}")],
        "sftp-temporary": lambda: [
            site.sftp("north", f"put data in/a.part\nrename in/a.part in/{name}\n{get}")
        ],
        "lftp": lambda: [site.lftp("north", each) for each in lftp],
        "lftp-temporary": lambda: [
            site.lftp("north", f"set xfer:use-temp-file yes; {each}") for each in lftp
        ],
        "rclone": lambda: [
            site.rclone("north", "copyto", "data", f":sftp:/in/{name}"),
            site.rclone("north", "copyto", ":sftp:/out/report.csv", back),
        ],
    }
    for result in steps[client]():
        assert result.returncode == 0, result.stderr
    assert_arrived(site, name)
    assert (site / back).read_bytes() == DATA
    (download,) = eventually(lambda: site.events("mailbox.downloaded")[before:])
    assert (download.data["sha256"], download.data["receiver"]) == (SHA256, "north")


def test_paramiko_with_a_password_can_check_an_upload_that_was_taken_at_once(site):
    with site.paramiko("north", PASSWORD) as sftp:
        sftp.put(site / "data", "/in/paramiko.bin")
        assert_arrived(site, "paramiko.bin")
        sftp.put(site / "data", "/in/quick.bin", confirm=False)
        (site / "north/in/quick.bin").unlink()
        sftp.utime("/in/quick.bin", (1, 1))
        assert sftp.stat("/in/quick.bin").st_size == len(DATA)


def test_ferrybus_sends_and_fetches(site, project):
    key = project.ferrybus("mailbox", "host-key", "-c", site.file, "--json").json[0]["fingerprint"]
    login = {"type": "sftp", "host": "127.0.0.1", "port": site.port, "user": "south", "host_key": key}
    local, ready = {"type": "file"}, {"after": "delete", "quiet_for": 0}
    send = {
        "source": local | ready | {"path": "outbox"},
        "destination": {"connection": "box", "path": "/in/day"},
    }
    fetch = {
        "source": ready | {"connection": "box", "path": "/out"},
        "destination": local | {"path": "inbox"},
    }
    connections = {"box": login | {"key_file": str(site / "south.key")}}
    project.write(
        "ferrybus.yaml", json.dumps({"connections": connections, "transfers": {"a": send, "b": fetch}})
    )
    files = {f"{number}.txt": b"%d" % number for number in range(20)} | {"large": DATA * 13, "empty": b""}
    for name, content in files.items():
        project.write(f"outbox/{name}", content)
    (site / "south/out/answer").write_bytes(DATA)
    for transfer in "ab":
        assert (result := project.ferrybus("run", transfer)).code == 0, result
    assert {each.name: each.read_bytes() for each in (site / "south/in/day").iterdir()} == files
    assert sorted(each.data["name"] for each in site.events("mailbox.uploaded", mailbox="south")) == sorted(
        files
    )
    assert project.files("inbox") == {"answer": DATA}
    assert site.names("south/out") == []
    assert site.events("mailbox.downloaded", mailbox="south")[0].data["name"] == "answer"


def test_curl_uploads_with_a_token(site):
    assert site.curl("token-north", "/in/curl%20%C3%A4.bin", "-T", "data") == (
        201,
        {"path": "/in/curl ä.bin", "size": len(DATA), "sha256": SHA256},
    )
    assert_arrived(site, "curl ä.bin")
    assert site.curl("token-north", "/in/curl%20%C3%A4.bin", "-d", "other")[0] == 409
    assert (
        site.curl("token-north", "/in/chunked.bin", "-T", "data", "-H", "Transfer-Encoding: chunked")[0]
        == 201
    )
    assert_arrived(site, "chunked.bin")


@pytest.mark.parametrize(
    ("token", "path", "arguments", "status"),
    [
        ("wrong", "/in/x", ["-d", "x"], 401),
        ("token-far", "/in/x", ["-d", "x"], 401),
        ("token-north", "/out/x", ["-d", "x"], 403),
        ("token-north", "/in/../../south/in/x", ["-d", "x"], 404),
        ("token-north", "/in/%2e%2e%2fx", ["-d", "x"], 404),
        ("token-north", "/in/x%00", ["-d", "x"], 403),
        ("token-north", "/in/x.part", ["-d", "x"], 400),
        ("token-north", "/in/x", ["-F", "file=x"], 415),
        ("token-north", "/in/x", ["-d", "x", "-H", "Content-Range: bytes 5-5/9"], 415),
        ("token-north", "/out/report.csv", [], 405),
    ],
)
def test_https_refuses(site, token, path, arguments, status):
    assert site.curl(token, path, *arguments)[0] == status
    assert not list(site.folder.rglob("x*"))


@pytest.mark.parametrize("client", ["sftp", "curl"])
def test_a_killed_client_leaves_no_file(site, client):
    name = f"killed-{client}"
    sftp = site.sftp_command("north", "-l", "4000", "-B", "16384", "-b", "-")
    curl = site.curl_command("token-north", f"/in/{name}", "-T", "data", "--limit-rate", "100K")
    command = sftp if client == "sftp" else curl
    with subprocess.Popen(
        command, cwd=site.folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as process:
        process.stdin.write(f"put data /in/{name}\n".encode())
        process.stdin.close()
        eventually(lambda: drafts(site))
        process.kill()
    assert_discarded(site, name, "ended before" if client == "sftp" else "broken off")


@pytest.mark.parametrize(
    ("name", "options", "then"),
    [("stopped", [], ""), ("own-blocks", ["-B", "65536"], ""), ("c.part", [], "rename /in/c.part /in/c")],
)
def test_ctrl_c_in_sftp_leaves_no_file_though_it_closes_the_handle(site, name, options, then):
    with (site / "long").open("wb") as file:
        file.truncate(2**32)
    command = site.sftp_command("north", "-R", "2", *options, "-b", "-")
    with subprocess.Popen(
        command, cwd=site.folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as process:
        process.stdin.write(f"put long /in/{name}\n{then}\n".encode())
        process.stdin.close()
        eventually(lambda: any(each.stat().st_size > 2**20 for each in drafts(site)))
        process.send_signal(signal.SIGINT)
    assert_discarded(site, name, "seems interrupted")
    assert not site.events("mailbox.uploaded", file="c")


def test_a_whole_file_that_seems_interrupted_is_taken_at_the_second_try(site):
    (site / "round").write_bytes(DATA[: 2 * 32768])
    command = site.sftp_command("north", "-B", "32768", "-b", "-")
    assert [site.run(command, "put round /in").returncode for _ in range(2)] == [1, 0]
    assert (site / "north/in/round").read_bytes() == DATA[: 2 * 32768]
    (site / "round").write_bytes(DATA[: 3 * 32768])
    assert site.lftp("north", "put round -o /in/round-lftp").returncode == 0


def test_only_a_file_with_content_replaces_an_empty_one(site):
    (site / "nothing").touch()
    codes = [site.sftp("north", f"put {each} /in/late").returncode for each in ["nothing"] * 2 + ["data"] * 2]
    assert (codes, (site / "north/in/late").read_bytes()) == ([0, 1, 0, 1], DATA)


def test_scp_replaces_a_temporary_file_with_a_shorter_one(site):
    (site / "north/in/scp.tmp").write_bytes(bytes(2 * len(DATA)))
    result = site.run(["scp", "-s", *site.ssh_options("north"), "data", "127.0.0.1:/in/scp.tmp"])
    assert result.returncode == 0, result.stderr
    assert (site / "north/in/scp.tmp").read_bytes() == DATA


def test_a_gap_or_a_wrong_announced_size_leaves_no_file(site):
    with site.paramiko("north") as sftp:
        with sftp.open("/in/gap", "w", 0) as file:
            file.seek(10)
            file.write(b"end")
        with sftp.open("/in/short", "w", 0) as file:
            file.truncate(100)
            file.write(b"start")
        with sftp.open("/in/backwards.bin", "w", 0) as file:
            file.seek(1000)
            file.write(DATA[1000:])
            file.seek(0)
            file.write(DATA[:1000])
    assert_discarded(site, "gap", "has a gap")
    assert_discarded(site, "short", "100 were announced")
    assert_arrived(site, "backwards.bin")


def test_a_full_quota_refuses_the_upload_and_shows_in_status_until_there_is_room(site, project):
    (site / "tight/in/waiting").write_bytes(bytes(50_000))
    assert site.sftp("tight", "put data /in/big").returncode == 1
    assert_discarded(site, "big", "quota", "tight")
    site.wait_for("mailbox.failing", mailbox="tight")
    status = project.ferrybus("status", "-c", site.file)
    assert (status.code, "mailbox tight: uploads do not fit its quota" in status.out) == (1, True)
    (site / "tight/in/waiting").unlink()
    eventually(lambda: site.curl("token-tight", "/in/big", "-T", "data")[0] == 507)
    assert site.curl("token-tight", "/in/small", "-d", "x" * 60_000)[0] == 201
    site.wait_for("mailbox.recovered", mailbox="tight")


def test_a_waiting_upload_cannot_be_replaced_in_any_way(site):
    (site / "north/in/older.bin").write_bytes(DATA)
    with site.paramiko("north") as sftp:
        sftp.put(site / "data", "/in/first.bin")
        with sftp.open("/in/second.part", "w") as file:
            file.write(b"other")
        for act in (
            lambda: sftp.open("/in/first.bin", "w"),
            lambda: sftp.open("/in/first.bin", "a"),
            lambda: sftp.truncate("/in/first.bin", 0),
            lambda: sftp.posix_rename("/in/second.part", "/in/first.bin"),
            lambda: sftp.rename("/in/first.bin", "/in/first.tmp"),
            lambda: sftp.remove("/in/older.bin"),
        ):
            with pytest.raises(OSError, match=r"waiting|cannot"):
                act()
        sftp.remove("/in/second.part")
    assert_arrived(site, "first.bin")


def test_of_two_uploads_of_one_name_only_the_later_is_acknowledged(site):
    with site.paramiko("north") as one, site.paramiko("north") as other:
        stale = one.open("/in/twice.bin", "w", 0)
        other.put(site / "data", "/in/twice.bin")
        with pytest.raises(OSError, match="another upload"):
            stale.write(b"x")
        stale.close()
    assert_arrived(site, "twice.bin")


def test_a_temporary_file_is_resumed(site):
    (site / "half").write_bytes(DATA[:300_000])
    script = "cd /in\nput half r.filepart\nreput data r.filepart\nrename r.filepart resumed.bin"
    assert site.sftp("north", script).returncode == 0
    assert_arrived(site, "resumed.bin")


def test_a_part_of_a_download_is_not_recorded(site):
    (site / "north/out/partly").write_bytes(DATA)
    with site.paramiko("north") as sftp:
        with sftp.open("/out/partly", bufsize=0) as file:
            file.read(1000)
        assert not site.events("mailbox.downloaded", file="partly")
        with sftp.open("/out/partly") as file:
            file.seek(1000)
            file.read()
    assert site.events("mailbox.downloaded", file="partly")[0].data["sha256"] == SHA256


def test_nothing_outside_the_accounts_folders_can_be_reached(site):
    (site / "south/out/secret").write_text("secret")
    for side in ("in", "out"):
        (site / f"north/{side}/link").symlink_to(site / "south/out/secret")
        (site / f"north/{side}/way").symlink_to(site / "south/out")
        os.mkfifo(site / f"north/{side}/pipe")
    (site / "north/out/.ferrybus-12345678-123456-a-b.tmp").write_text("unfinished")
    paths = [
        "../south/out/secret",
        "/out/../../south/out/secret",
        str(site / "south/out/secret"),
        "/../ferrybus.yaml",
    ]
    paths += [
        "/out/link",
        "/in/link",
        "/out/way/secret",
        "/in/way/new",
        "/out/pipe",
        "/in/..\\..\\new",
        "/in/a\nb",
    ]
    paths += ["/out/.ferrybus-12345678-123456-a-b.tmp", "/in/.ferrybus-upload-1"]
    with site.paramiko("north") as sftp:
        sftp.put(site / "data", "/in/own.tmp")
        acts = [sftp.stat, sftp.open, sftp.listdir, sftp.remove, sftp.mkdir, sftp.rmdir, sftp.readlink]
        acts += [lambda path: sftp.open(path, "w"), lambda path: sftp.utime(path, (1, 1))]
        acts += [
            lambda path: sftp.rename(path, "/out/mine"),
            lambda path: sftp.posix_rename("/in/own.tmp", path),
        ]
        acts += [lambda path: sftp.symlink(path, "/in/made")]
        for path in paths:
            for act in acts:
                with pytest.raises(OSError, match=r"no such|not allowed|not a plain|not offer") as refusal:
                    act(path)
                assert str(site.folder) not in str(refusal.value)
        for act in (
            lambda: sftp.open("/out/new", "w"),
            lambda: sftp.mkdir("/in/sub"),
            lambda: sftp.rmdir("/out"),
        ):
            with pytest.raises(PermissionError):
                act()
        assert sftp.listdir("/..") == ["in", "out"]
        assert set(sftp.listdir("/out")) <= {"report.csv", "partly"}
    assert (site / "south/out/secret").read_text() == "secret"
    (site / "south/out/secret").unlink()


def test_there_is_no_shell_command_or_forwarding(site):
    with site.paramiko("north") as sftp:
        transport, own = sftp.get_channel().get_transport(), ("127.0.0.1", site.port)
        for act in (
            lambda: transport.open_session().invoke_shell(),
            lambda: transport.open_session().exec_command("true"),
            lambda: transport.open_session().invoke_subsystem("other"),
            lambda: transport.open_channel("direct-tcpip", own, own),
            lambda: transport.request_port_forward("127.0.0.1", 0),
        ):
            with pytest.raises(paramiko.SSHException):
                act()


def test_a_key_opens_only_its_own_account_from_its_own_addresses(site):
    as_south = site.sftp_command("north", "-b", "-")
    assert site.run([each.replace("User=north", "User=south") for each in as_south], "ls").returncode == 255
    assert site.sftp("far", "ls").returncode == 255
    assert "not among its 'addresses'" in site.wait_for("mailbox.login_failed", mailbox="far").message


def test_sessions_and_handles_are_limited(site):
    with site.paramiko("tight") as sftp:
        assert site.sftp("tight", "ls").returncode == 255
        assert site.curl("token-tight", "/in/x", "-d", "x")[0] == 429
        (site / "tight/out/a").touch()
        files = [sftp.open("/out/a") for _ in range(128)]
        with pytest.raises(OSError, match="too many files"):
            sftp.open("/out/a")
        files.pop().close()
        files.append(sftp.open("/out/a"))
