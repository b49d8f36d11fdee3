import gzip
import io
import random
import struct
import subprocess
import threading
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import inflate64
import pytest

from ferrybus.processing_steps import File, StepError
from ferrybus.processing_steps.archives.zip_step import zip_chunks
from ferrybus.processing_steps.base import CHUNK_SIZE
from tests.processing_steps.running import context_for, make_step, run_step
from tests.support import project as support
from tests.support.servers import require_program

project = support.project  # the fixture
DATA = random.Random(1).randbytes(300_000) + b"row\n" * 100_000


def tool(name, *arguments, **options):
    return subprocess.check_output([require_program(name, name), *arguments], **options)


def through(kind, content, called="a.csv", **values):
    return run_step(make_step(kind, Path(), values), File.of(called, content))


def unzipped(content, **values):
    outputs = make_step("unzip", Path(), values).process(File.of("a.zip", content), context_for("a.zip"))
    return {f"{each.folder}/{each.name}".lstrip("/"): b"".join(each.content) for each in outputs}


def archive(*names, content=b"data", method=zipfile.ZIP_DEFLATED, **fields):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as writer:
        for name in names:
            entry = zipfile.ZipInfo(name)
            for key, value in fields.items():
                setattr(entry, key, value)
            writer.writestr(entry, content, method)
    return buffer.getvalue()


def with_directory_field(content, offset, layout, value):
    changed = bytearray(content)
    struct.pack_into(layout, changed, content.rindex(b"PK\1\2") + offset, value)
    return bytes(changed)


@pytest.mark.parametrize("content", [DATA, b""], ids=["data", "empty"])
def test_gzip_and_debians_gzip_read_each_other(content):
    packed = through("gzip", content)
    assert (packed.name, tool("gzip", "-d", input=packed.read())) == ("a.csv.gz", content)
    assert packed.read()[4:8] == bytes(4)  # no time, so a repeat gives the same bytes
    unpacked = through("gunzip", tool("gzip", input=content), "a.csv.GZ")
    assert (unpacked.name, unpacked.read()) == ("a.csv", content)


def test_gunzip_joins_members_and_passes_over_zero_padding():
    unpacked = through("gunzip", gzip.compress(b"one") + gzip.compress(DATA) + bytes(512), "a.tgz")
    assert (unpacked.name, unpacked.read()) == ("a.tar", b"one" + DATA)


def test_gunzip_finds_each_member_wherever_a_read_ends(monkeypatch):
    content = gzip.compress(b"one") + bytes(5) + gzip.compress(b"") + gzip.compress(bytes(600_000))
    for size in range(2, 60):
        monkeypatch.setattr("ferrybus.processing_steps.archives.gzip_steps._READ_SIZE", size)
        assert through("gunzip", content).read() == b"one" + bytes(600_000)


@pytest.mark.parametrize("level", [0, 1, 9])
def test_gzip_gives_the_same_bytes_when_other_files_take_the_cores(monkeypatch, level):
    content = DATA * 2 + bytes(-len(DATA) * 2 % CHUNK_SIZE)
    packed = through("gzip", content, level=level).read()
    assert tool("gzip", "-d", input=packed) == content
    assert len(packed) < len(gzip.compress(content, level)) * 1.02
    monkeypatch.setattr("ferrybus.processing_steps.archives.deflate._places", threading.Semaphore(0))
    assert through("gzip", content, level=level).read() == packed


def test_trailing_bytes_fail_unless_they_are_allowed():
    content = gzip.compress(DATA) + b"\r\n"
    with pytest.raises(StepError, match="other bytes follow"):
        through("gunzip", content)
    assert through("gunzip", content, trailing_bytes="ignore").read() == DATA


def test_a_gzip_file_that_is_cut_or_changed_fails():
    whole = gzip.compress(b"payment\n" * 20)
    for size in range(len(whole)):
        with pytest.raises(StepError, match=r"cut short|not a gzip"):
            through("gunzip", whole[:size], trailing_bytes="ignore")
    with pytest.raises(StepError, match=r"damaged \(CRC"):
        through("gunzip", whole[:-8] + bytes(4) + whole[-4:], trailing_bytes="ignore")


def test_the_wrong_kind_of_file_is_named():
    with pytest.raises(StepError, match="use the step 'unzip'"):
        through("gunzip", archive("a"))
    with pytest.raises(StepError, match="use the step 'gunzip'"):
        unzipped(gzip.compress(b"a"))


def test_a_gzip_bomb_is_stopped_at_the_limit():
    bomb = gzip.compress(bytes(2**20)) * 200
    with pytest.raises(StepError, match="max_ratio"):
        through("gunzip", bomb)
    with pytest.raises(StepError, match="max_size"):
        through("gunzip", bomb, max_size="1MiB")


@pytest.mark.parametrize("level", [0, 6])
def test_debians_unzip_reads_the_zip_steps_archive_and_a_repeat_is_the_same(tmp_path, level):
    packed = through("zip", DATA, level=level, member="in-*")
    (tmp_path / packed.name).write_bytes(packed.read())
    assert tool("unzip", "-p", tmp_path / "a.zip", "in-a.csv") == DATA
    assert b"2008-08-26 07:05" in tool("unzip", "-l", tmp_path / "a.zip")
    assert through("zip", DATA, level=level, member="in-*").sha256 == packed.sha256


def test_large_members_are_written_as_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    content = b"".join(zip_chunks([File.of("a", DATA), File.of("in/ä", b"b")]))
    (tmp_path / "a.zip").write_bytes(content)
    assert b"PK\6\6" in content
    assert tool("unzip", "-p", tmp_path / "a.zip") == DATA + b"b"
    assert unzipped(content) == {"a": DATA, "in/ä": b"b"}


@pytest.mark.parametrize("names", [["a", "a"], ["\udce4"], ["a\\b"]])
def test_names_that_an_archive_cannot_keep_apart_are_refused(names):
    with pytest.raises(StepError, match="Rename"):
        list(zip_chunks(File.of(name, b"") for name in names))


@pytest.mark.parametrize("options", [[], ["-0"], ["-fz"], ["-fd"], ["-D", "-X"]])
def test_unzip_reads_what_debians_zip_makes(tmp_path, options):
    files = {"a.csv": DATA, "empty": b"", "in/deep/ä ö.txt": b"x"}
    for name, content in (files | {"__MACOSX/._a.csv": b"fork", "in/.DS_Store": b"view"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    tool("zip", "-qr", *options, "made.zip", ".", cwd=tmp_path)
    assert unzipped((tmp_path / "made.zip").read_bytes()) == files


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["-P", "word"], "is encrypted"), (["-Z", "bzip2"], "bzip2"), (["-y"], "is a link")],
)
def test_members_that_cannot_be_read_are_explained(tmp_path, options, cause):
    (tmp_path / "a").write_bytes(b"row\n" * 1000)
    (tmp_path / "b").symlink_to("a")
    tool("zip", "-q", *options, "made.zip", "a", "b", cwd=tmp_path)
    with pytest.raises(StepError, match=cause):
        unzipped((tmp_path / "made.zip").read_bytes())


def deflate64_archive(content):
    deflater = inflate64.Deflater()
    made = bytearray(archive("a", content=deflater.deflate(content) + deflater.flush(), method=0))
    for start in (4, made.rindex(b"PK\1\2") + 6):  # where both headers have the same fields
        struct.pack_into("<H", made, start + 4, 9)
        struct.pack_into("<L", made, start + 10, zlib.crc32(content))
        struct.pack_into("<L", made, start + 18, len(content))
    return bytes(made)


@pytest.mark.parametrize("content", [DATA[:50_000] * 3 + DATA, b""], ids=["far matches", "empty"])
def test_deflate64_is_unpacked_as_by_debians_unzip(tmp_path, content):
    (tmp_path / "a.zip").write_bytes(made := deflate64_archive(content))
    assert unzipped(made) == {"a": content} == {"a": tool("unzip", "-p", tmp_path / "a.zip")}


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [(16, 1, "checksum is wrong"), (20, 5000, "checksum is wrong"), (24, 10, "longer than stated")],
    ids=["checksum", "cut short", "size"],
)
def test_a_damaged_deflate64_member_is_refused(offset, value, cause):
    with pytest.raises(StepError, match=cause):
        unzipped(with_directory_field(deflate64_archive(DATA), offset, "<L", value))


def test_deflate64_takes_no_more_memory_for_a_larger_member():
    file = File.of("a.zip", deflate64_archive(random.Random(2).randbytes(3_000_000)))
    output = next(steps := make_step("unzip", Path(), {}).process(file, context_for()))
    tracemalloc.start()
    size, peak = sum(map(len, output.content)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    steps.close()
    assert (size, peak < 1_000_000) == (3_000_000, True)


def test_another_method_is_named():
    with pytest.raises(StepError, match="compressed with Zstandard"):
        unzipped(with_directory_field(archive("a"), 10, "<H", 93))


def test_an_empty_file_whose_attributes_are_all_ones_is_no_folder():
    assert unzipped(archive("READY", content=b"", external_attr=0xFF)) == {"READY": b""}
    assert unzipped(archive("in", content=b"", external_attr=0x10), if_none="ignore") == {}


def test_names_from_windows_tools():
    def named(raw, system=0, **fields):
        return archive("#" * len(raw), create_system=system, **fields).replace(b"#" * len(raw), raw)

    assert list(unzipped(named(b"in\\l\x84n.txt"))) == ["in/län.txt"]
    assert list(unzipped(named("län.txt".encode()))) == ["län.txt"]
    assert list(unzipped(named(b"s\x9bn.txt"), name_encoding="ibm850")) == ["søn.txt"]
    extra = struct.pack("<HHBL", 0x7075, 12, 1, zlib.crc32(b"_.txt")) + "€.txt".encode()
    assert list(unzipped(named(b"_.txt", extra=extra))) == ["€.txt"]
    assert unzipped(archive("in\\", "./in/a", content=b"")) == {"in/a": b""}
    with pytest.raises(StepError, match="name_encoding"):
        unzipped(named(b"l\xe4n.txt", system=3))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("names", "cause"),
    [
        *(([name], "leads out") for name in ("../a", "a/../../b", "..\\a", "/a", "\\\\host\\a", "C:\\a")),
        (["a\nb"], "control character"),
        (["x" * 256], "255 bytes"),
        ([".ferrybus-a"], "own files"),
        (["a", "a"], "twice"),
        (["a/b", "a\\b"], "twice"),
        (["a", "a/b"], "both a file and a folder"),
    ],
)
def test_unsafe_names_fail_the_archive(names, cause):
    with pytest.raises(StepError, match=cause):
        unzipped(archive("good", *names))


def test_match_is_for_names_or_with_a_slash_for_paths():
    content = archive("A.CSV", "in/b.csv", "in/c.txt", "out/c.txt")
    assert list(unzipped(content, match="*.csv")) == ["A.CSV", "in/b.csv"]
    assert list(unzipped(content, match="in/*")) == ["in/b.csv", "in/c.txt"]


@pytest.mark.parametrize("names", [[], ["a.txt"], ["__MACOSX/._a.csv"]])
def test_nothing_to_take_is_an_error_unless_it_is_allowed(names):
    with pytest.raises(StepError, match="if_none"):
        unzipped(archive(*names), match="*.csv")
    assert unzipped(archive(*names), match="*.csv", if_none="ignore") == {}


def test_limits_are_refused_from_the_directory_before_any_output():
    def first(content, **values):
        return next(make_step("unzip", Path(), values).process(File.of("a.zip", content), context_for()))

    with pytest.raises(StepError, match="max_size"):
        first(archive("a", "b"), max_size=7)
    with pytest.raises(StepError, match="max_ratio"):
        first(with_directory_field(archive("a", "b"), 24, "<L", 2**30))
    with pytest.raises(StepError, match="max_files"):
        first(archive("a", "b"), max_files=1)
    with pytest.raises(StepError, match="max_files"):  # by its size: parsing it would show the damage
        first(archive(*"abcdef", comment=bytes(60_000)).replace(b"PK\1\2", b"...."), max_files=10)


@pytest.mark.parametrize(("stated", "cause"), [(10, "checksum is wrong"), (2**21, "not the stated")])
def test_a_directory_that_lies_about_a_size_is_found_out(stated, cause):
    with pytest.raises(StepError, match=cause):
        unzipped(with_directory_field(archive("a", content=bytes(2**20)), 24, "<L", stated))


def test_an_archive_that_is_cut_anywhere_fails_even_after_a_zip_inside_it():
    whole = archive("one.zip", "two.zip", content=archive("inner"), method=zipfile.ZIP_STORED)
    for size in range(len(whole)):
        with pytest.raises(StepError, match=r"cut short|not a zip"):
            unzipped(whole[:size])


def test_no_changed_byte_gives_other_content_or_loses_a_member():
    whole = archive("first", "second")
    for index in range(len(whole)):
        try:
            found = unzipped(whole[:index] + bytes([whole[index] ^ 0x90]) + whole[index + 1 :])
        except StepError:
            continue
        assert found == {"first": b"data", "second": b"data"}, index


def test_a_damaged_last_member_delivers_nothing_and_a_good_archive_keeps_its_folders(project):
    project.configure(extra="steps: [{type: unzip}]")
    project.write("in/bad.zip", with_directory_field(archive("x", "y"), 16, "<L", 1))
    project.write("in/good.zip", archive("a", "sub/b"))
    assert project.ferrybus("run", "t").code == 1
    assert project.files("out") == {"a": b"data", "sub/b": b"data"}
    assert project.names("in") == ["bad.zip"]


@pytest.mark.parametrize("kind", ["gzip", "gunzip", "zip", "unzip"])
def test_memory_does_not_grow_with_the_file(kind):
    content = bytes(24 * 2**20)
    if "un" in kind:
        content = through(kind.replace("un", ""), content, level=1).read()
    step, file = make_step(kind, Path(), {} if "un" in kind else {"level": 0}), File.of("a", content)
    tracemalloc.start()
    size = sum(len(chunk) for output in step.process(file, context_for()) for chunk in output.content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size >= 24 * 2**20
    assert peak < 12 * 2**20
