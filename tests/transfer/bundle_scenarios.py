"""Set-ups for the sweeps: batches, sets, archives and rejected files."""

import hashlib
import io
import zipfile
from collections import Counter

from tests.support.world import Folder
from tests.transfer.scenarios import OTHER, PAYMENT


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, each in files.items():
            archive.writestr(name, each)
    return content.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def sha256sum(name, content):
    return f"{hashlib.sha256(content).hexdigest()}  {name}\n".encode()


def batch(world):
    world.configure(source={"batch": {}})
    world.will_produce("a.txt", PAYMENT, PAYMENT)
    world.will_produce("b.txt", OTHER)
    world.eager_receiver = True

    def check():
        archives = list(world.received().elements())
        members = Counter(member for _, content in archives for member in unzipped(content).items())
        assert members == Counter(world.produced), world.account()
        assert sorted(name.rpartition("_")[2] for name, _ in archives) == ["1.zip", "2.zip"], world.account()
        assert world.source.names() == [], world.account()
        world.assert_tidy()

    return check


def manifest_set(world):
    world.configure(source={"set": {"manifest": "*.lst"}})
    for name, content in (("a.txt", PAYMENT), ("b.txt", OTHER), ("0.lst", b"b.txt\na.txt\n")):
        world.will_produce(name, content)
    world.eager_receiver = True

    def check():
        world.assert_each_arrived_once()
        acts = [(each.type, each.data["name"]) for each in world.events("file.staged", "file.delivered")]
        in_turn = [
            (act, name) for name in ("b.txt", "a.txt", "0.lst") for act in ("file.staged", "file.delivered")
        ]
        assert list(dict.fromkeys(acts)) == in_turn, world.account()

    return check


def unzip(world):
    world.configure(steps=[{"type": "unzip"}])
    world.will_produce("a.zip", zipped({"a.txt": PAYMENT, "b.txt": OTHER}))
    world.eager_receiver = True
    return lambda: world.assert_each_arrived_once([("a.txt", PAYMENT), ("b.txt", OTHER)])


def rejection(world):
    rejected = Folder(world.root / "rejected")
    rejected.put("a.txt.reason.txt", b"of an earlier file")
    world.configure(
        source={"reject_to": str(rejected.path)}, steps=[{"type": "validate", "checksum": "*.sum"}]
    )
    world.source.put("a.txt", OTHER)
    world.source.put("a.sum", sha256sum("a.txt", PAYMENT))

    def check():
        world.assert_each_arrived_once([])
        files = rejected.files()
        assert b"a.txt: step 1 (validate) failed: its SHA256 is" in files.pop("a_1.txt.reason.txt")
        assert files == {
            "a_1.txt": OTHER,
            "a.sum": sha256sum("a.txt", PAYMENT),
            "a.txt.reason.txt": b"of an earlier file",
        }, world.account()
        assert [each.level for each in world.events("file.rejected")] == ["error"]

    return check


def checksum_as_marker(world):
    world.configure(source={"marker": "*.sum"}, steps=[{"type": "validate", "checksum": "*.sum"}])
    world.will_produce("a.txt", PAYMENT)
    world.source.put("a.sum", sha256sum("a.txt", PAYMENT))
    world.eager_receiver = True
    return world.assert_each_arrived_once
