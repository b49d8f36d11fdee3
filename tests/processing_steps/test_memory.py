"""Files in flight share one memory budget."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrybus.foundation import memory
from ferrybus.foundation.errors import Stopped
from ferrybus.processing_steps import BadContent, File, StepError, validate_xml
from ferrybus.processing_steps.validate import Validate, ValidateSettings
from ferrybus.processing_steps.xslt import Xslt, XsltSettings
from ferrybus.processing_steps.xslt_engine.transform import Transform
from tests.processing_steps.running import run_step

IDENTITY = """<xsl:stylesheet version="{}" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
<xsl:output omit-xml-declaration="yes"/><xsl:template match="/"><xsl:copy-of select="."/></xsl:template>
</xsl:stylesheet>"""
SCHEMA = """<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema"><xs:element name="r"><xs:complexType><xs:sequence>
<xs:element name="ID" maxOccurs="unbounded"><xs:complexType><xs:attribute name="id" type="{}"/></xs:complexType>
</xs:element></xs:sequence></xs:complexType></xs:element></xs:schema>"""


def identity(folder, version="1.0"):
    (folder / "same.xsl").write_text(IDENTITY.format(version))
    step = Xslt(XsltSettings.parse({"stylesheet": "same.xsl"}, folder))
    step.check()
    return step


def never_stop():
    pass


def test_work_waits_for_its_share_in_order_and_larger_work_goes_alone():
    order, budget = [], memory.budget()

    def work(name, size, arrived):
        with memory.reserved(size, arrived.set):
            order.append(name)

    with ThreadPoolExecutor(2) as pool, memory.reserved(budget // 2, never_stop):
        with memory.reserved(budget // 2, pytest.fail):
            pass
        for name, size in (("huge", 10 * budget), ("small", 1)):
            pool.submit(work, name, size, arrived := threading.Event())
            assert arrived.wait(30)
        assert order == []
    assert order == ["huge", "small"]


def test_a_stop_ends_the_wait_and_leaves_nothing_taken():
    def stop():
        raise Stopped("stopped")

    with memory.reserved(memory.budget(), never_stop), pytest.raises(Stopped), memory.reserved(1, stop):
        pytest.fail("there was no room")
    with memory.reserved(memory.budget(), stop):
        pass


def test_two_steps_share_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "budget", lambda: 1000)
    run, at_work, most = Transform.run, [], []

    def counted(*arguments):
        at_work.append(1)
        most.append(len(at_work))
        try:
            return run(*arguments)
        finally:
            at_work.pop()

    monkeypatch.setattr(Transform, "run", counted)
    steps, file = (
        [identity(tmp_path), identity(tmp_path)] * 8,
        File.of("a", b"<r>" + b"<a/>" * 5000 + b"</r>"),
    )
    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(lambda step: run_step(step, file), steps))) == 16
    assert max(most) == 1


@pytest.mark.slow_except("1.0")
@pytest.mark.parametrize("version", ["1.0", "3.0"])
def test_a_large_file_gets_a_process_of_its_own_and_the_sheet_as_it_was_checked(
    tmp_path, monkeypatch, version
):
    if version == "3.0":
        pytest.importorskip("saxonche")
    step = identity(tmp_path, version)
    (tmp_path / "same.xsl").write_text("edited")
    monkeypatch.setattr("ferrybus.processing_steps.xslt.tree_size", lambda file: memory.limit())
    monkeypatch.setattr(step._transform, "run", pytest.fail)
    assert run_step(step, File.of("a", b"<a>1</a>")).read().strip() == b"<a>1</a>"
    with pytest.raises(BadContent, match="cannot be read as XML"):
        run_step(step, File.of("a", b"<a>"))


def test_a_file_that_outgrows_the_limit_fails_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "limit", lambda: 2**20)
    with pytest.raises(StepError, match=r"needs more than the 1\.0 MiB of memory"):
        run_step(identity(tmp_path), File.of("a", b"<r>" + b"<a/>" * 5000 + b"</r>"))


def validating(folder, type):
    (folder / "s.xsd").write_text(SCHEMA.format(type))
    return Validate(ValidateSettings.parse({"xsd": "s.xsd"}, folder))


def test_a_valid_file_is_never_held_as_a_tree(tmp_path, monkeypatch):
    monkeypatch.setattr(validate_xml, "_as_tree", pytest.fail)
    file = File.of("a", b'<r xmlns:x="Order Import"><ID id="a"/><ID id="a"/></r>')
    assert run_step(validating(tmp_path, "xs:string"), file).read() == file.read()


def test_a_repeated_id_is_still_found(tmp_path):
    with pytest.raises(BadContent, match="xs:ID"):
        run_step(validating(tmp_path, "xs:ID"), File.of("a", b'<r><ID id="a"/><ID id="a"/></r>'))
