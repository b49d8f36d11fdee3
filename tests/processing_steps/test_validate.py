import hashlib
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.macros import MacroValues
from ferrybus.processing_steps import File, StepContext, validate_xml
from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.checksums import checksum_for
from ferrybus.processing_steps.validate import Validate, ValidateSettings

XS = '<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">\n{}</xs:schema>'
ROWS = """<xs:element name="rows"><xs:complexType><xs:sequence>
<xs:element name="n" type="amount" maxOccurs="unbounded"/></xs:sequence></xs:complexType></xs:element>"""
AMOUNT = '<xs:simpleType name="amount"><xs:restriction base="xs:decimal"/></xs:simpleType>'
DATA = b"pay 100 to A\n"
SHA256, MD5, OTHER = hashlib.sha256(DATA).hexdigest(), hashlib.md5(DATA).hexdigest(), "0" * 64


def check(content, said=None, **settings):
    step = Validate(ValidateSettings.model_construct(**settings))
    file = File.of("a b.csv", content)
    context = StepContext(MacroValues(datetime.now(UTC)), "key", checksum=said)
    assert list(step.process(file, context)) == [file]


@pytest.fixture(params=["tree", "stream"])
def either_way(request, monkeypatch):
    if request.param == "stream":
        monkeypatch.setattr(validate_xml, "AS_A_TREE_UP_TO", 0)


@pytest.fixture
def xsd(tmp_path):
    folder = tmp_path / "mäin 100%"
    (folder / "common types").mkdir(parents=True)
    (folder / "common types/määrä.xsd").write_text(XS.format(AMOUNT), encoding="utf-16")
    include = '<xs:include schemaLocation="common types\\määrä.xsd"/>'
    (folder / "rows.xsd").write_text(XS.format(include + ROWS), encoding="utf-8-sig")
    return folder / "rows.xsd"


@pytest.mark.slow_except("tree-utf-8")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_with_local_parts_passes_good_files_and_names_the_bad_line(either_way, xsd, encoding):
    rows = "<rows>\r\n" + "<n>1.5</n>\r\n" * 70_000
    check(f"{rows}</rows>".encode(encoding), xsd=xsd)
    with pytest.raises(BadContent, match=r"rows.xsd: line 70002: .*'1,5'"):
        check(f"{rows}<n>1,5</n>\r\n<n>2</n></rows>".encode(encoding), xsd=xsd)


def test_a_file_may_use_entities_of_its_own(either_way, xsd):
    check(b'<!DOCTYPE rows [<!ENTITY one "1">]><rows><n>&one;</n></rows>', xsd=xsd)


@pytest.mark.parametrize(
    "content",
    [b"", b"<rows><n>1</n>", b"<a>\n</b>", b"<p:a/>", b"<a/><a/>", b"<a>\xe4</a>", b"<a>&nbsp;</a>"],
)
def test_xml_that_is_not_well_formed_fails_with_its_line(either_way, content, xsd):
    for settings in ({"xml": True}, {"xsd": xsd}):
        with pytest.raises(BadContent, match=r"not well-formed XML: line \d"):
            check(content, **settings)


def test_no_other_file_is_read_and_no_entity_bomb_goes_off(either_way, tmp_path, xsd):
    (tmp_path / "other").write_text("1")
    outside = f'<!DOCTYPE rows [<!ENTITY e SYSTEM "{(tmp_path / "other").as_uri()}">]><rows><n>&e;</n></rows>'
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    for content in (outside, f'<!DOCTYPE a [<!ENTITY e0 "x">{levels}]><a>&e10;</a>'):
        for settings in ({"xml": True}, {"xsd": xsd}):
            with pytest.raises(BadContent, match="not well-formed"):
                check(content.encode(), **settings)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ('<xs:import namespace="urn:b" schemaLocation="unfetched://b.xsd"/>', "is not fetched. Save a copy"),
        ('<xs:import namespace="urn:b" schemaLocation="gone.xsd"/>', r"cannot read .*gone.xsd"),
        (ROWS, r"rows.xsd, line 3: .*amount"),
    ],
)
def test_a_schema_that_cannot_work_is_a_mistake_of_the_configuration(tmp_path, part, message):
    (tmp_path / "rows.xsd").write_text(XS.format(part))
    with pytest.raises(SettingError, match=message):
        Validate(ValidateSettings.model_construct(xsd=tmp_path / "rows.xsd")).check()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp850"])
@pytest.mark.parametrize(
    "text",
    [
        f"{SHA256}  a b.csv\n",
        f"{OTHER} *other.csv\n{SHA256} *./out/A B.CSV\n",
        f"{MD5}  -",
        f"SHA256 (a b.csv) = {SHA256}",
        f"SHA2-256(a b.csv)= {SHA256}",
        f" {SHA256.upper()} \r\n\r\n",
        f"SHA256 hash of a b.csv:\r\n{SHA256}\r\nCertUtil: -hashfile command completed successfully.\r\n",
        f"MD5-Hash von a b.csv:\r\n{bytes.fromhex(MD5).hex(' ')}\r\nCertUtil: -hashfile-Befehl ausgeführt.\r\n",
        f"\r\nAlgorithm  Hash  Path\r\n---------  ----  ----\r\nSHA256     {SHA256.upper()}   C:\\out\\a...\r\n",
        f"\r\nAlgorithm : SHA256\r\nHash      : {SHA256.upper()}\r\nPath      : C:\\out\\a b.csv\r\n",
        f'"Algorithm","Hash","Path"\r\n"SHA256","{SHA256}","C:\\a b.csv"\r\n"SHA256","{OTHER}","C:\\c"\r\n',
    ],
)
def test_a_checksum_is_read_as_each_tool_writes_it(text, encoding):
    checksum = checksum_for("a b.csv", "a.sum", text.encode(encoding))
    check(DATA, checksum, checksum="*.sum")
    with pytest.raises(BadContent, match=f"but a.sum says ({SHA256}|{MD5})"):
        check(DATA + b"!", checksum, checksum="*.sum")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHA256[:-1], "holds no MD5"),
        (f"{SHA256}  x\n{OTHER}  y", "none for a b.csv"),
        (f"{SHA256}\n{OTHER}", "several hashes"),
    ],
)
def test_a_checksum_file_that_says_nothing_clear_fails_the_file(text, message):
    with pytest.raises(BadContent, match=message):
        check(DATA, checksum_for("a b.csv", "a.sum", text.encode()), checksum="*.sum")


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "say what to check"), ({"checksum": "SHA256SUMS"}, "manifest"), ({"checksum": "*"}, "own name")],
)
def test_settings_that_check_nothing_are_refused(settings, message):
    with pytest.raises((ValidationError, SettingError), match=message):
        ValidateSettings(**settings)
