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


@pytest.mark.slow_except("destination-{}-False", ".ferrybus-{}-True")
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
    world = World(tmp_path).configure(retries=0, **transfer)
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


# The receiver takes each file as soon as it shows.
CROWDED = """
python=$1 root=$2 small=$3
mount -t tmpfs -o size=5m tmpfs "$small"
mkdir -p "$root/destination/" "$root/.ferrybus/" "$root/taken"
until [ -e "$root/over" ]; do sleep 0.05; mv "$root"/destination/f* "$root/taken" 2>/dev/null; done &
"$python" -m ferrybus run job -c "$root/ferrybus.yaml"; code=$?
touch "$root/over"; wait
mv "$root"/destination/f* "$root/taken" 2>/dev/null
exit $code
"""
MANY = {f"f{number}": CONTENT[: 2**19 + number] for number in range(24)}


@pytest.mark.slow_except("destination-{}")
@pytest.mark.parametrize(
    ("small", "transfer"),
    [
        ("destination", {}),
        ("destination", {"destination": {"temp_name": "tmp-*"}}),
        (".ferrybus", {"steps": [{"type": "passthrough"}]}),
        (".ferrybus", {"source": {"spool": True}}),
        ("destination", {"state": "destination/.state"}),  # the log must still find room
    ],
    ids=lambda value: json.dumps(value) if isinstance(value, dict) else None,
)
def test_with_little_space_fewer_files_go_at_a_time_and_all_arrive(tmp_path, in_namespace, small, transfer):
    world = World(tmp_path).configure(**{key: value for key, value in transfer.items() if key != "state"})
    if "state" in transfer:
        settings = json.loads((tmp_path / "ferrybus.yaml").read_text())
        (tmp_path / "ferrybus.yaml").write_text(json.dumps(settings | transfer))
    Folder(tmp_path / small)
    for name, content in MANY.items():
        (tmp_path / "source" / name).write_bytes(content)
    subprocess.run(
        [*in_namespace, "sh", "-c", CROWDED, "sh", sys.executable, tmp_path, tmp_path / small], check=True
    )
    assert (Folder(tmp_path / "taken").files(), world.source.names()) == (MANY, [])


@pytest.mark.slow_except("{}")
@pytest.mark.parametrize(
    "transfer",
    [
        {},
        {"parallel": 64},
        {"steps": [{"type": "command", "command": ["cat"]}, {"type": "gzip", "name": "*"}]},
    ],
    ids=json.dumps,
)
def test_with_few_descriptors_all_files_arrive(tmp_path, transfer):
    world = World(tmp_path).configure(**transfer)
    for number in range(64):
        (tmp_path / "source" / f"f{number}").write_bytes(CONTENT[: 2**19])
    script = 'ulimit -n 64; exec "$1" -m ferrybus run job -c "$2/ferrybus.yaml"'
    subprocess.run(["sh", "-c", script, "sh", sys.executable, tmp_path], check=True)
    assert (len(world.destination.names()), world.source.names()) == (64, [])
