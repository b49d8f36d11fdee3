"""A really full file system: a small tmpfs, in a mount namespace that ends with the test."""

import json
import subprocess
import sys

import pytest

from tests.support.servers import require_program, skip_or_fail
from tests.support.world import Folder, World

CONTENT = bytes(range(256)) * 8192
# Fill the disk, run, look, make room, run again. What is on the small disk is copied out to be seen.
SCRIPT = """
python=$1 root=$2 small=$3 size=$4
ferrybus() { "$python" -m ferrybus "$@" -c "$root/ferrybus.yaml"; }
mount -t tmpfs -o size="$size" tmpfs "$small"
[ -z "$5" ] || { ferrybus run job --baseline; mv "$root/later" "$root/source/a"; cat /dev/zero >"$small/filler"; }
ferrybus run job 2>"$root/complaint"; echo $? >"$root/code"
mkdir "$root/then"; cp -a "$root/source" "$root/destination" "$root/backup" "$root/then"
mount -o remount,size=64m "$small"
ferrybus run job && ferrybus verify && cp -a "$root/destination" "$root/finally"
"""


@pytest.fixture(scope="module")
def in_namespace():
    command = [require_program("unshare", "util-linux"), "--mount", "--map-root-user"]
    if subprocess.run([*command, "true"], capture_output=True, check=False).returncode:
        skip_or_fail("this machine does not allow mount namespaces")
    return command


@pytest.mark.parametrize(
    ("full", "transfer", "log_is_full"),
    [
        ("destination", {}, False),
        ("destination", {"destination": {"publish": "direct"}}, False),
        ("backup", {"steps": [{"type": "backup", "path": "backup"}]}, False),
        (".ferrybus", {"steps": [{"type": "passthrough"}]}, False),
        (".ferrybus", {"source": {"spool": True}}, False),
        (".ferrybus", {}, True),
    ],
    ids=lambda value: json.dumps(value) if isinstance(value, dict) else None,
)
def test_a_full_disk_keeps_the_source_publishes_nothing_and_names_the_cause(
    tmp_path, in_namespace, full, transfer, log_is_full
):
    world = World(tmp_path).configure(**transfer)
    Folder(tmp_path / "backup")
    Folder(tmp_path / full)
    (tmp_path / ("later" if log_is_full else "source/a")).write_bytes(CONTENT)
    arguments = [sys.executable, tmp_path, tmp_path / full, "1m", "yes" if log_is_full else ""]
    subprocess.run([*in_namespace, "sh", "-c", SCRIPT, "sh", *arguments], check=True)
    complaint = (tmp_path / "complaint").read_text()
    assert "No space left on device" in complaint or "disk is full" in complaint or "disk full" in complaint
    assert "Traceback" not in complaint
    assert (tmp_path / "code").read_text() == "1\n"
    assert Folder(tmp_path / "then").files() == {"source/a": CONTENT}
    assert (Folder(tmp_path / "finally").files(), world.source.names()) == ({"a": CONTENT}, [])
