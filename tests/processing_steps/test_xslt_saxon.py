"""What only XSLT 2.0 and 3.0 have. test_xslt.py holds what both engines promise."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from ferrybus.foundation.errors import SettingError, Stopped
from ferrybus.processing_steps import File, StepError
from ferrybus.processing_steps.xslt_engine.saxon import processes
from tests.processing_steps.running import context_for, run_step
from tests.processing_steps.sheets import TEXT, sheet, transform, value, write, xslt
from tests.support.project import REPOSITORY

ROOT = (
    'version="3.0" expand-text="yes" xmlns:xs="http://www.w3.org/2001/XMLSchema" xmlns:my="urn:my" '
    'xmlns:ms="urn:schemas-microsoft-com:xslt" xmlns:saxon="http://saxon.sf.net/" exclude-result-prefixes="#all"'
)
LOOP = '<xsl:template name="loop"><xsl:call-template name="loop"/></xsl:template>'
ENDLESS_IF_ASKED = sheet(
    '<xsl:if test="loop"><xsl:call-template name="loop"/></xsl:if>done', TEXT + LOOP, ROOT
)


def modern(folder, body, top=TEXT, **values):
    return xslt(folder, sheet(body, top, ROOT), **values)


def outputs(step, payload="<a/>"):
    return {
        each.name: each.content for each in step.process(File.of("a.xml", payload.encode()), context_for())
    }


def descendants(pid):
    children = [
        int(word)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for word in path.read_text().split()
    ]
    return [each for child in children for each in (child, *descendants(child))]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def wait_until(condition):
    for _ in range(2000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.fixture
def saxons():
    """The processes started since, watchers first."""
    processes.end_idle()
    before = set(descendants(os.getpid()))
    return lambda: [each for each in descendants(os.getpid()) if each not in before]


def test_one_kept_process_groups_and_sums_file_after_file(tmp_path, saxons):
    body = '<xsl:for-each-group select="//p" group-by="@c">'
    body += "{@c}={sum(current-group() ! xs:decimal(.))};</xsl:for-each-group>"
    step = modern(tmp_path, body)
    assert saxons() == []
    assert (
        transform(step, '<a><p c="E">0.1</p><p c="S">5</p><p c="E">2000000.2</p></a>') == b"E=2000000.3;S=5;"
    )
    first = saxons()
    with pytest.raises(StepError, match=r'main\.xsl, line 3: FORG0001 .*"x"'):
        transform(step, '<a><p c="E">x</p></a>')
    assert transform(step, '<a><p c="E">1</p></a>') == b"E=1;"
    assert saxons() == first


def test_a_later_version_in_any_include_chooses_saxon_or_names_the_extra(tmp_path, monkeypatch):
    write(tmp_path / "lib.xsl", sheet(value("upper-case(a)"), root='version="2.0"'))
    main = sheet(top=f'<xsl:import href="lib.xsl"/>{TEXT}')
    assert transform(xslt(tmp_path, main), "<a>ä</a>") == "Ä".encode()
    monkeypatch.setitem(sys.modules, "saxonche", None)
    with pytest.raises(SettingError, match=r"lib\.xsl, line 1: this is XSLT 2\.0.*\[saxon\]"):
        xslt(tmp_path, main)


def test_a_typed_parameter_is_cast_from_its_text(tmp_path):
    top = f'{TEXT}<xsl:param name="n" as="xs:decimal"/><xsl:param name="my:day" as="xs:date"/>'
    top += '<xsl:param name="on" as="xs:boolean"/>'
    body = "{$n + 0.2} {year-from-date($my:day)} {if ($on) then 'on' else 'off'}"
    given = {"n": "0.1", "my:day": "%Date%", "on": "false"}
    assert transform(modern(tmp_path, body, top, parameters=given)) == b"0.3 2008 off"
    with pytest.raises(StepError, match=r"parameter 'n'.*1,5.*xs:decimal"):
        transform(modern(tmp_path, body, top, parameters=given | {"n": "1,5"}))
    with pytest.raises(SettingError, match="needs a value for 'n'"):
        modern(tmp_path, body, top)


def test_result_documents_are_outputs_each_in_its_own_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    top = (
        '<xsl:output name="my:csv" method="text" encoding="IBM01140" use-character-maps="m"/>'
        '<xsl:character-map name="m"><xsl:output-character character="x" string="yy"/></xsl:character-map>'
    )
    body = """<xsl:for-each select="//p">
      <xsl:result-document href="{@id}.xml" encoding="{@in}" cdata-section-elements="p"><p>{.}</p></xsl:result-document>
      </xsl:for-each><xsl:result-document href="all.csv" format="my:csv">x{//p}</xsl:result-document>
      <xsl:result-document method="text" byte-order-mark="yes"
      >{serialize(map {'n': count(//p)}, map {'method': 'json'})}</xsl:result-document>"""
    step = modern(tmp_path, body, top)
    assert outputs(step, '<a><p id="ä 1" in="ISO-8859-1">ä</p><p id="2" in="UTF-8">€</p></a>') == {
        "ä 1.xml": b'<?xml version="1.0" encoding="ISO-8859-1"?><p><![CDATA[\xe4]]></p>',
        "2.xml": '<?xml version="1.0" encoding="UTF-8"?><p><![CDATA[€]]></p>'.encode(),
        "all.csv": "yyä €".encode("cp1140"),
        "a.xml": b'\xef\xbb\xbf{"n":2}',
    }
    for name in ("../up", "%2e%2e%2fup", f"{tmp_path}/here", f"{tmp_path.as_uri()}/here", ".hidden", "a\\b"):
        with pytest.raises(StepError, match="plain file name"):
            outputs(step, f'<a><p id="{name}" in="UTF-8"/></a>')
    for second in ('id="b" in="UTF-8"', 'id="B" in="UTF-8"', 'id="b" in="UTF-16"'):
        with pytest.raises(StepError, match="Make each href differ"):
            outputs(step, f'<a><p id="b" in="UTF-8"/><p {second}/></a>')
    assert os.listdir(tmp_path) == ["main.xsl"]


def test_json_is_written_in_the_encoding_asked_for(tmp_path):
    top = '<xsl:output method="json" encoding="UTF-16" byte-order-mark="no"/>'
    step = modern(tmp_path, "<xsl:sequence select=\"map {'a': string(a)}\"/>", top)
    assert transform(step, "<a>ä</a>") == '{"a":"ä"}'.encode("utf-16-le")


def test_the_principal_result_travels_beside_result_documents(tmp_path):
    step = modern(tmp_path, 'index<xsl:result-document href="b.txt">part</xsl:result-document>')
    assert outputs(step) == {"a.xml": b"index", "b.txt": b"part"}


def test_lookups_of_every_kind_read_files_beside_the_sheet(tmp_path):
    write(tmp_path / "t/index.xml", '<i> <n href="next.xml"/> </i>')
    write(tmp_path / "t/next.xml", "<n>next</n>")
    write(tmp_path / "codes.csv", "ä\r\nb\r\n", "cp1252")
    write(tmp_path / "rates.json", '{"eur": 2}', "utf-8-sig")
    body = (
        "{document(doc('t/index.xml')//@href)} {doc-available('gone.xml')} {doc-available('t/next.xml')} "
        "{unparsed-text-lines('codes.csv', 'windows-1252')} {json-doc('rates.json')?eur} {'t/next.xml' => doc()} "
        "{count(doc('t/index.xml')//text())} {count(//text())} {count(/comment())} doc('x') {'doc(1)' (: doc( :)}"
    )
    step = modern(tmp_path, body, f'{TEXT}<xsl:strip-space elements="*"/>')
    assert (
        transform(step, "<!--c--><a> <b/> </a>").decode()
        == "next false true ä b 2 next 0 0 1 doc('x') doc(1)"
    )


def test_xml_inside_a_payload_reads_no_file_and_does_not_blow_up(tmp_path):
    write(tmp_path / "private.txt", "private")
    step = modern(tmp_path, "{parse-xml(a)}")
    bomb = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    for entities, cause in (
        (f'<!ENTITY e9 SYSTEM "{(tmp_path / "private.txt").as_uri()}">', "prohibited"),
        (f'<!ENTITY e0 "ha">{bomb}', "entity expansions"),
    ):
        with pytest.raises(StepError, match=cause):
            transform(step, f"<a><![CDATA[<!DOCTYPE b [{entities}]><b>&e9;</b>]]></a>")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{collection('.')}", "may not use collection"),
        ("{environment-variable (: :) ('HOME')}", "may not use environment-variable"),
        ("{system-property('user.home')}", "may read only"),
        (value("Q{http://www.w3.org/2005/xpath-functions}transform#1"), "may not use .*transform"),
        ('<o a="{function-lookup(a, 1)}"/>', "may not use function-lookup"),
        ('<xsl:evaluate xpath="a"/>', "may not use xsl:evaluate"),
        ('<xsl:source-document href="a.xml"/>', "may not use xsl:source-document"),
        ('<xsl:value-of _select="a"/>', "cannot be checked"),
        ("{unparsed-text(a)}", "plain string"),
        ("{unparsed-text('../a.txt')}", "may not read"),
        ("{doc('gone.xml')}", "no such file"),
        ("{ms:format-date(a)}", "Microsoft's"),
        ("{saxon:eval(a)}", "extensions are not available"),
        ('<saxon:do xsl:extension-element-prefixes="saxon"/>', "not available"),
        ('<xsl:result-document href="out/a.xml"/>', "plain file name"),
        ('<xsl:result-document href="a" encoding="klingon"/>', "klingon"),
        ('<xsl:result-document href="a"/><xsl:text disable-output-escaping="yes"/>', "character-map"),
        ('<xsl:result-document href="a" method="json"/>', "serialize"),
        ('<o xsl:validation="strict"/>', "free edition"),
        ("{$gone}", "XPST0008"),
    ],
)
def test_what_cannot_run_is_refused_with_file_and_line(tmp_path, body, cause):
    write(
        tmp_path / "lib.xsl", sheet(f'<xsl:if test="never">{body}</xsl:if>', root=ROOT.replace(" ", "\n", 2))
    )
    with pytest.raises(SettingError, match=rf"lib\.xsl, line 5: .*{cause}"):
        modern(tmp_path, None, '<xsl:include href="lib.xsl"/>')


def test_a_sheet_that_would_never_start_is_refused(tmp_path):
    with pytest.raises(SettingError, match=r"line 2: xsl:initial-template is never called"):
        modern(tmp_path, None, '<xsl:template name="xsl:initial-template"><o/></xsl:template>')


def test_an_endless_sheet_holds_up_no_other_file_and_ends_with_a_stop_a_crash_or_its_time(tmp_path, saxons):
    step, endless, stopping = xslt(tmp_path, ENDLESS_IF_ASKED), File.of("a.xml", b"<loop/>"), []

    def check_stop():
        if stopping:
            raise Stopped("stopped")

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_step, step, endless, replace(context_for(), check_stop=check_stop))
        wait_until(lambda: len(saxons()) == 2)
        busy = saxons()
        assert transform(step) == b"done"
        stopping.append(True)
        assert isinstance(running.exception(), Stopped)
        assert not any(map(is_running, busy))
        processes.end_idle()
        running = pool.submit(run_step, step, endless)
        wait_until(lambda: len(saxons()) == 2)
        os.kill(saxons()[1], signal.SIGKILL)
        assert "ended without an answer" in str(running.exception())
    with pytest.raises(StepError, match="'timeout'"):
        run_step(xslt(tmp_path, ENDLESS_IF_ASKED, timeout="0.3s"), endless)
    assert transform(step) == b"done"


def test_saxon_serves_a_forked_worker_and_does_not_outlive_a_killed_one(tmp_path):
    write(tmp_path / "main.xsl", ENDLESS_IF_ASKED)
    script = """if True:
        import os, pathlib, sys
        from tests.processing_steps.sheets import make_step, transform
        step = make_step("xslt", pathlib.Path(sys.argv[1]), {"stylesheet": "main.xsl"})
        transform(step)
        if os.fork():
            os.wait()
            print(transform(step).decode(), flush=True)
        else:
            print(os.getpid(), transform(step).decode(), flush=True)
            transform(step, "<loop/>")
    """
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY) as parent:
        worker, result = parent.stdout.readline().split()
        its_own = descendants(worker)
        wait_until(lambda: ") R " in Path(f"/proc/{its_own[1]}/stat").read_text())
        os.kill(int(worker), signal.SIGKILL)
        assert (result, parent.stdout.readline()) == ("done", "done\n")
    wait_until(lambda: not any(map(is_running, its_own)))
