import subprocess
import sys

import pytest

from ferrybus.foundation.errors import SettingError
from tests.processing_steps.running import make_step
from tests.processing_steps.sheets import TEXT, XSL, sheet, transform, value, write, xslt

PREFIXES = (
    'version="1.0" xmlns:ms="urn:schemas-microsoft-com:xslt" xmlns:exsl="http://exslt.org/common" '
    'xmlns:func="http://exslt.org/functions" xmlns:str="http://exslt.org/strings" xmlns:my="urn:my" '
    'xmlns:re="http://exslt.org/regular-expressions" extension-element-prefixes="exsl func my"'
)


def test_validating_settings_does_not_import_lxml():
    code = (
        "import sys, pathlib; from ferrybus.processing_steps.xslt import Xslt, XsltSettings;"
        "import ferrybus.processing_steps.backup.step, ferrybus.processing_steps.encoding.step;"
        "Xslt(XsltSettings.parse({'stylesheet': 'a'}, pathlib.Path())); print('lxml' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (value("upper-case(a)"), r"upper-case\(\) is not a function"),
        (value("a[b and (matches (c, 'd'))]"), r"matches\(\) is not"),
        ('<o a="{{x}}{current-date()}"/>', r"current-date\(\) is not"),
        ('<xsl:element name="{lower-case(a)}"/>', r"lower-case\(\) is not"),
        (value("round(a, 2)"), "cannot take 2 arguments"),
        (value("if (a) then 1 else 2"), "is not XPath 1.0"),
        (value("(1, 2)"), "is not XPath 1.0"),
        (value("*:a"), "is not XPath 1.0"),
        ('<o a="{a eq b}"/>', "is not XPath 1.0"),
        ('<o a="{a"/>', "has no partner"),
        ('<xsl:value-of select="a" separator=","/>', "no attribute 'separator'"),
        ('<o><xsl:attribute name="a" select="1"/></o>', "no attribute 'select'"),
        ('<xsl:for-each-group select="a" group-by="b"/>', "xsl:for-each-group is not part"),
        ('<xsl:apply-templates mode="#current"/>', "needs XSLT 2.0"),
        ('<o xsl:version="2.0"/>', "this is XSLT 2.0"),
        ('<o xsl:expand-text="yes"/>', "xsl:expand-text is not part"),
        (value("ms:format-date(a)"), "an extension of Microsoft's"),
        ('<xsl:number level="any" count="a | b" from="b"/>', "engines differ"),
        (value("format-number(1, &quot;'No. '0&quot;)"), "quoted text"),
        (value("my:sum(a)"), "of urn:my is not available"),
        (value("exsl:nope(a)"), "is not available"),
        (
            f"""<xsl:if test="not(function-available('my:f'))">{value("my:f()")}</xsl:if>""",
            "is not available",
        ),
        ("<my:do/>", "my:do is not available"),
        ('<exsl:document href="out.txt"/>', "writes a file"),
        (value("xs:string(a)"), "prefix of 'xs:string' is not declared"),
        (value("p:a"), "prefix of 'p:a' is not declared"),
        (f'<o><xsl:variable name="v"/></o>{value("$v")}', r"\$v is not declared"),
        ('<xsl:call-template name="gone"/>', "no template named 'gone'"),
        (value("key('gone', 1)"), "no xsl:key named 'gone'"),
        (value("document('gone.xml')"), "no such file"),
        (value("document('../up.xml')"), "may not read"),
        (value("document('a b.xml')"), "Write 'a%20b.xml'"),
        ('<xsl:for-each select="a"><xsl:sort data-type="numeric"/></xsl:for-each>', "data-type = numeric"),
        ('<o xsl:use-attribute-sets="gone"/>', "no attribute set 'gone'"),
        ("<xsl:value-of/>", "select is missing"),
    ],
)
def test_what_cannot_run_rightly_is_refused_in_a_branch_never_reached(tmp_path, body, cause):
    with pytest.raises(SettingError, match=rf"main\.xsl, line 3: .*{cause}") as refused:
        xslt(tmp_path, sheet(f'<xsl:if test="false()">{body}</xsl:if>', root=PREFIXES))
    assert refused.value.key == "stylesheet"


@pytest.mark.parametrize(
    ("top", "cause"),
    [
        ('<ms:script language="C#" implements-prefix="my"/>', "ms:script is an extension of Microsoft's"),
        ('<xsl:decimal-format decimal-separator="," grouping-separator=","/>', "are the same"),
        ('<xsl:function name="my:f"/>', "xsl:function is not part"),
        ("<xsl:template match=\"a[ends-with(., 'b')]\"/>", r"ends-with\(\) is not"),
        ('<xsl:output method="xhtml"/>', "'xhtml' is no output method"),
        ('<xsl:output encoding="utf-9"/>', "not a known text encoding"),
        ('<xsl:output indent="true"/>', "invalid value for indent"),
        ('<xsl:include href="gone.xsl"/>', r"gone\.xsl: No such file"),
        ('<xsl:include href="main.xsl"/>', "including itself"),
        ('<xsl:import href="http://127.0.0.1:1/a.xsl"/>', "not a file on this machine"),
    ],
)
def test_declarations_that_cannot_work_are_refused(tmp_path, top, cause):
    with pytest.raises(SettingError, match=rf"main\.xsl, line 2: .*{cause}"):
        xslt(tmp_path, sheet("<o/>", top, PREFIXES))


@pytest.mark.parametrize("unknown", [sheet(root='version="4.0"'), f'<o {XSL} xsl:version="1,0"/>'])
@pytest.mark.parametrize("link", ["include", "import"])
def test_an_unknown_version_is_refused_wherever_it_stands(tmp_path, unknown, link):
    with pytest.raises(SettingError, match=r"main\.xsl, line 1: XSLT ... cannot be run"):
        xslt(tmp_path, unknown)
    write(tmp_path / "lib/near.xsl", sheet(top=f'<xsl:{link} href="far.xsl"/>'))
    write(tmp_path / "lib/far.xsl", unknown)
    with pytest.raises(SettingError, match=r"far\.xsl, line 1: XSLT ... cannot be run"):
        xslt(tmp_path, sheet("<o/>", f'<xsl:{link} href="lib/near.xsl"/>'))


def test_a_sheet_that_is_missing_broken_or_other_xml_is_refused(tmp_path):
    with pytest.raises(SettingError, match="No such file"):
        make_step("xslt", tmp_path, {"stylesheet": "gone.xsl"})
    with pytest.raises(SettingError, match=r"main\.xsl, line 3, column \d+: Opening and ending tag"):
        xslt(tmp_path, sheet("<o>"))
    with pytest.raises(SettingError, match="not a stylesheet"):
        xslt(tmp_path, "<order/>")


def test_a_parameter_that_the_sheet_lacks_is_refused(tmp_path):
    with pytest.raises(SettingError, match="Did you mean 'customer'") as refused:
        xslt(tmp_path, sheet("<o/>", '<xsl:param name="customer"/>'), parameters={"custmer": "1"})
    assert refused.value.key == "parameters"


@pytest.mark.parametrize(
    ("top", "body", "expected"),
    [
        ("", value("'upper-case(a), $x p:q'"), b"upper-case(a), $x p:q"),
        ("", value("a/div div (2) * (3) mod(4)"), b"1"),
        ("", value("count(child::*/node() | //text()) and (a/*) or(@xml:lang)"), b"true"),
        ("", value("substring(concat('a,', a[(1)], ')'), 2, 3)"), b",6)"),
        ("", f'<xsl:variable name="v.1-a" select="3"/><o>{value("$v.1-a -1")}</o>', b"2"),
        ("", f'<xsl:variable name="v"><b/><b/></xsl:variable>{value("count(exsl:node-set($v)/b)")}', b"2"),
        ("", '<xsl:for-each select="a"><xsl:sort lang="fi" case-order="upper-first"/>1</xsl:for-each>', b"1"),
        ("", value("format-number(1, &quot;'CHF' 0.00&quot;)"), b"CHF 1.00"),
        ("", value("str:padding(2, '0')"), b"00"),
        ("", value("re:replace('ab', 'b', 'g', 'c')"), b"ac"),
        ('<func:function name="my:two"><func:result select="2"/></func:function>', value("my:two()"), b"2"),
        (
            "",
            f"""<xsl:if test="function-available('ms:utc')">{value("ms:utc(a)")}</xsl:if>x""",
            b"x",
        ),
        ("", "<my:do><xsl:fallback>plain</xsl:fallback></my:do>", b"plain"),
        ('<d:data xmlns:d="urn:d" a="{nope()}"/>', value("document('')/*/*/@a"), b"{nope()}"),
    ],
)
def test_sound_xslt_is_not_refused(tmp_path, top, body, expected):
    assert transform(xslt(tmp_path, sheet(body, TEXT + top, PREFIXES)), "<a><div>6</div></a>") == expected
