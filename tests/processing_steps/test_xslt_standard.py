"""XSLT 1.0 where libxslt departs from the standard: the sheet is corrected, runs on Saxon, or is refused."""

import sys

import pytest
from lxml import etree

from ferrybus.foundation.errors import SettingError
from ferrybus.processing_steps import StepError
from tests.processing_steps.running import make_step
from tests.processing_steps.sheets import TEXT, XSL, sheet, transform, value, write, xslt

XML = '<xsl:output omit-xml-declaration="yes"/>'
IMPORT = '<xsl:import href="lib.xsl"/>'
COMMA = '<xsl:decimal-format decimal-separator="," grouping-separator="."/>'
MICROSOFT = 'xmlns:ms="urn:schemas-microsoft-com:xslt"'
NO_URI = "http://Order Import.Schemas/{1}"
NESTED = '<a xmlns:p="urn:p"><b><i t="p:T"/></b></a>'
WITH_IDS = '<!DOCTYPE a [<!ATTLIST b id ID #REQUIRED>]><a><b id="x">1</b><b id="y">2</b><b id="z">3</b></a>'


@pytest.fixture
def without_saxon(monkeypatch):
    monkeypatch.setitem(sys.modules, "saxonche", None)


def result(folder, body, top=TEXT, payload="<a/>", root='version="1.0"'):
    return transform(xslt(folder, sheet(body, top, root)), payload).decode().strip()


def each(select, body):
    return f'<xsl:for-each select="{select}">{body}</xsl:for-each>'


def template(match, body):
    return f'<xsl:template match="{match}">{body}</xsl:template>'


def attribute_set(name, body, uses=""):
    return f'<xsl:attribute-set name="{name}" {uses}><xsl:attribute name="x">{body}</xsl:attribute></xsl:attribute-set>'


@pytest.mark.usefixtures("without_saxon")
class TestCorrected:
    def test_an_imported_default_decimal_format_holds_everywhere(self, tmp_path):
        amount = value("format-number(1234.5, '#.##0,00')")
        write(tmp_path / "lib.xsl", sheet(top=COMMA + template("a", amount)))
        assert result(tmp_path, f"{amount} | <xsl:apply-templates/>", IMPORT + TEXT) == "1.234,50 | 1.234,50"

    def test_imported_cdata_elements_add_to_the_sheets_own(self, tmp_path):
        write(tmp_path / "lib.xsl", sheet(top='<xsl:output xmlns:p="urn:p" cdata-section-elements="p:b"/>'))
        top = f'{IMPORT}{XML}<xsl:output cdata-section-elements="c"/>'
        made = result(tmp_path, '<o><b xmlns="urn:p">1</b><c>2</c></o>', top)
        assert made == '<o><b xmlns="urn:p"><![CDATA[1]]></b><c><![CDATA[2]]></c></o>'

    def test_a_comment_in_the_sheet_does_not_divide_a_text(self, tmp_path):
        assert result(tmp_path, "<o>a<!--1--> <?p?> <i> <!--2--> </i></o>", XML) == "<o>a  <i/></o>"

    @pytest.mark.parametrize(
        ("body", "root"),
        [
            ('<xsl:element name="o"><i type="p:T"/></xsl:element>', 'xmlns:p="urn:p"'),
            ('<o><xsl:if test="1" xmlns:p="urn:p"><i type="p:T"/></xsl:if></o>', ""),
            ('<xsl:element name="o"><i xmlns:p="urn:p" type="p:T"/></xsl:element>', 'xmlns:p="urn:p"'),
        ],
    )
    def test_a_result_element_brings_the_namespaces_in_its_scope(self, tmp_path, body, root):
        root = f'version="1.0" xmlns:q="urn:q" exclude-result-prefixes="q" {root}'
        assert result(tmp_path, body, XML, root=root) == '<o><i xmlns:p="urn:p" type="p:T"/></o>'

    def test_a_copy_brings_the_namespaces_of_its_ancestors(self, tmp_path):
        body = each("*/*", '<xsl:copy>a<xsl:value-of select="@type"/></xsl:copy>')
        payload = '<envelope xmlns:p="urn:p"><i type="p:T"/></envelope>'
        assert result(tmp_path, body, XML, payload) == '<i xmlns:p="urn:p">ap:T</i>'

    @pytest.mark.parametrize(
        ("select", "other", "expected"),
        [
            ("@* | node()", "", '<a xmlns:p="urn:p"><b><i t="p:T"/></b></a>'),
            ("@* | node()", template("a", "<xsl:apply-templates/>"), '<b xmlns:p="urn:p"><i t="p:T"/></b>'),
            ("@*", template("/", '<xsl:apply-templates select="//i"/>'), '<i xmlns:p="urn:p" t="p:T"/>'),
        ],
    )
    def test_an_identity_template_keeps_namespaces(self, tmp_path, select, other, expected):
        identity = template("@* | node()", f'<xsl:copy><xsl:apply-templates select="{select}"/></xsl:copy>')
        assert result(tmp_path, None, XML + identity + other, NESTED) == expected

    def test_a_copy_below_a_built_in_template_keeps_namespaces(self, tmp_path):
        assert result(tmp_path, None, XML + template("i", "<xsl:copy/>"), NESTED) == '<i xmlns:p="urn:p"/>'

    def test_a_public_id_alone_makes_no_doctype(self, tmp_path):
        assert result(tmp_path, "<o/>", XML + '<xsl:output doctype-public="x"/>') == "<o/>"

    def test_an_empty_comment_is_written(self, tmp_path):
        assert result(tmp_path, "<o><xsl:comment/></o>", XML) == "<o><!----></o>"

    def test_a_fault_is_named_at_the_line_that_the_user_wrote(self, tmp_path):
        body = '<o\n\n>a<!--\n\n-->\n<xsl:element name="{1}"/></o>'
        with pytest.raises(StepError, match=r"main\.xsl, line 8: "):
            result(tmp_path, body)

    def test_following_stays_on_libxslt_where_that_is_right(self, tmp_path):
        body = each(
            "//@id[not(. = following :: b/@id)]", value("concat(., 'following::b', following::b[1]/@id)")
        )
        payload = '<a><b id="1">x</b><b id="1"/><b id="2"/></a>'
        assert result(tmp_path, body, payload=payload) == "1following::b22following::b"

    def test_a_sheet_in_the_short_form_has_node_set_too(self, tmp_path):
        body = f'<xsl:variable name="v"><b/></xsl:variable>{value("count(ms:node-set($v)/b)")}'
        write(tmp_path / "main.xsl", f'<o {XSL} {MICROSOFT} xsl:version="1.0">{body}</o>')
        step = make_step("xslt", tmp_path, {"stylesheet": "main.xsl"})
        assert etree.fromstring(transform(step)).text == "1"


@pytest.mark.parametrize(
    "top", [XML, XML + '<xsl:decimal-format name="unused" zero-digit="٠"/>'], ids=["libxslt", "saxon"]
)
class TestWhereLaterVersionsDiffer:
    def test_an_element_where_only_text_may_stand_fails_the_file(self, tmp_path, top):
        top += '<xsl:template name="content"><xsl:copy-of select="*/node()"/></xsl:template>'
        top += attribute_set("s", '<xsl:apply-templates select="b"/>') + template("b", "<i/>")
        content = '(<xsl:call-template name="content"/>)'
        body = (
            f'<o xsl:use-attribute-sets="s"><xsl:for-each select="a"><xsl:attribute name="y">{content}'
            f"</xsl:attribute></xsl:for-each>\n<xsl:for-each select='c'><xsl:comment>{content}</xsl:comment>"
            "</xsl:for-each>\n<xsl:for-each select='p'><xsl:processing-instruction name='p'><xsl:if test='*'><i/>"
            "</xsl:if>t</xsl:processing-instruction></xsl:for-each></o>"
        )
        step = xslt(tmp_path, sheet(body, top))
        for payload, made in {
            "<a><e>1</e></a>": '<o x="" y="(1)"/>',
            "<c><e>1</e></c>": '<o x=""><!--(1)--></o>',
            "<p/>": '<o x=""><?p t?></o>',
        }.items():
            assert transform(step, payload).decode().strip() == made
        for payload, place in {
            "<b/>": "2 of main.xsl, xsl:attribute",
            "<a><e>1<i>2</i></e></a>": "3 of main.xsl, xsl:attribute",
            "<c><e><!--1--></e></c>": "4 of main.xsl, xsl:comment",
            "<p><e/></p>": "5 of main.xsl, xsl:processing-instruction",
        }.items():
            with pytest.raises(StepError, match=f"line {place} may hold only text"):
                transform(step, payload)

    def test_a_number_below_1_fails_the_file(self, tmp_path, top):
        body = '<o>a<xsl:number xmlns:p="urn:p" value="p:n | n" format="(01)"/>b<xsl:number value="0"/>c</o>'
        step = xslt(tmp_path, sheet(body, top))
        assert transform(step, '<n xmlns="urn:p">0.5</n>').strip() == b"<o>a(01)b0c</o>"
        for number in ("0", "0.4", "-1", "none", "9" * 400):
            with pytest.raises(StepError, match=r"line 3 of main\.xsl, .* Use format-number"):
                transform(step, f"<n>{number}</n>")

    def test_an_instruction_keeps_its_own_prefix_for_a_namespace(self, tmp_path, top):
        own = 'xmlns:q="urn:d"'
        write(tmp_path / "lib.xsl", sheet(top=f'<xsl:output {own} cdata-section-elements="q:o"/>'))
        body = f'<xsl:attribute name="x"><xsl:copy-of {own} select="count(//q:b)"/></xsl:attribute>'
        body += each("*/*", f'<xsl:sort {own} lang="sv" select="count(self::q:b)"/>{value("name()")}')
        body += f"""<xsl:number {own} value="count(//q:b)" format="{{count(//q:b)}}."/>"""
        payload, root = '<a xmlns="urn:d"><b/><c/></a>', 'version="1.0" xmlns="urn:d"'
        made = result(tmp_path, f"<o>{body}</o>", IMPORT + top, payload, root)
        assert made == '<o xmlns="urn:d" x="1"><![CDATA[cb1.]]></o>'

    def test_a_pattern_with_the_currency_sign_is_refused(self, tmp_path, top):
        with pytest.raises(SettingError, match="line 3: a pattern may not hold ¤"):
            xslt(tmp_path, sheet(value("format-number(1, '¤0')"), top))

    @pytest.mark.parametrize("mode", ["", 'mode="m"', 'xmlns:p="urn:p" mode="p:m"'])
    def test_a_built_in_template_passes_no_parameter_on(self, tmp_path, top, mode):
        rule = f'<xsl:template match="b" {mode}><xsl:param name="v">-</xsl:param>{value("$v")}</xsl:template>'
        write(tmp_path / "lib.xsl", sheet(top=rule))
        sent = '<xsl:with-param name="v">+</xsl:with-param>'
        body = f'<xsl:apply-templates select="a/*" {mode}>{sent}</xsl:apply-templates>'
        assert result(tmp_path, f"<o>{body}</o>", IMPORT + top, "<a><b/><c>t<b/></c></a>") == "<o>+t-</o>"


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_microsofts_node_set_runs(tmp_path, version):
    variable = '<xsl:variable name="v"><b>1</b><b>2</b></xsl:variable>'
    body = variable + each("ms:node-set($v)/b", value(". * 2")) + value("ms:node-set('x')/self::text()")
    body += value("function-available('ms:node-set')")
    write(tmp_path / "lib.xsl", sheet(top=template("a", body), root=f'version="1.0" {MICROSOFT}'))
    assert result(tmp_path, "<xsl:apply-templates/>", IMPORT + TEXT, root=f'version="{version}"') == "24xtrue"


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_namespace_that_is_no_uri_works_in_sheet_payload_and_lookup(tmp_path, version):
    write(tmp_path / "codes.xml", f'<c xmlns="{NO_URI}">2</c>')
    body = "<x:o>" + value("concat(x:a, document('codes.xml')/x:c)") + "</x:o>"
    made = result(
        tmp_path, body, XML, f'<a xmlns="{NO_URI}">1</a>', f'version="{version}" xmlns:x="{NO_URI}"'
    )
    assert made == f'<x:o xmlns:x="{NO_URI}">12</x:o>'


def test_a_result_document_may_stand_in_such_a_namespace(tmp_path):
    body = '<xsl:result-document><o xsl:exclude-result-prefixes="x"/></xsl:result-document>'
    assert result(tmp_path, body, XML, root=f'version="2.0" xmlns:x="{NO_URI}"') == "<o/>"


ALL = '<xsl:apply-templates select="//b | //@*"/>'
OTHERS = TEXT + '<xsl:template match="b | @*" priority="-9"/>'
SHEETS = {
    "ids in a pattern": (
        ALL,
        '<xsl:strip-space elements="*"/>' + OTHERS + template("id('x z')", value(".")),
        WITH_IDS,
        "13",
    ),
    "predicate after key()": (
        ALL,
        OTHERS + '<xsl:key name="k" match="a" use="1"/>' + template("key('k', '1')//b[@id][2]", value(".")),
        WITH_IDS,
        "2",
    ),
    "attribute by position": (ALL, OTHERS + template("@*[last()]", value(".")), WITH_IDS, "xyz"),
    "computed grouping": (
        '<xsl:number value="1234" grouping-size="{3}" grouping-separator="."/>',
        TEXT,
        "<a/>",
        "1.234",
    ),
    "other digits": (
        value("format-number(15, '٠')"),
        TEXT + '<xsl:decimal-format zero-digit="٠"/>',
        "<a/>",
        "١٥",
    ),
    "excluded prefix": ('<o xmlns:p="urn:p" xsl:exclude-result-prefixes="p"/>', XML, "<a/>", "<o/>"),
    "long number": (value("0.12345678901234567891"), TEXT, "<a/>", "0.12345678901234568"),
    "hidden global": (
        '<xsl:variable name="v">local</xsl:variable><o xsl:use-attribute-sets="s"/>',
        XML + '<xsl:variable name="v">global</xsl:variable>' + attribute_set("s", value("$v")),
        "<a/>",
        '<o x="global"/>',
    ),
    "merged attribute sets": (
        '<o xsl:use-attribute-sets="s"/>',
        XML
        + attribute_set("s", 1)
        + '<xsl:attribute-set name="s" use-attribute-sets="t"/>'
        + attribute_set("t", 2),
        "<a/>",
        '<o x="2"/>',
    ),
}
FILES = {
    "following from an attribute": (value("count(a/@x/following::b)"), TEXT, '<a x="1"><b/></a>', "1"),
    "preserved space": (
        f"[{value('.')}]",
        TEXT + '<xsl:strip-space elements="*"/>',
        '<a> <b xml:space="preserve"> </b></a>',
        "[ ]",
    ),
}


@pytest.mark.slow_except("ids in a pattern")
@pytest.mark.parametrize("case", SHEETS | FILES)
def test_saxon_runs_what_libxslt_would_get_wrong(tmp_path, case):
    body, top, payload, expected = (SHEETS | FILES)[case]
    assert result(tmp_path, body, top, payload) == expected


@pytest.mark.parametrize("case", SHEETS)
def test_without_saxon_check_refuses_such_a_sheet(tmp_path, without_saxon, case):
    with pytest.raises(SettingError, match=r"main\.xsl, line [23]: .* only on Saxon.*pip install"):
        xslt(tmp_path, sheet(*SHEETS[case][:2]))


@pytest.mark.parametrize("case", FILES)
def test_without_saxon_only_such_a_file_fails(tmp_path, without_saxon, case):
    body, top, payload, _ = FILES[case]
    step = xslt(tmp_path, sheet(body, top))
    assert transform(step, '<a x="1"> </a>') in (b"0", b"[]")
    with pytest.raises(StepError, match=r"for this file, .* only on Saxon"):
        transform(step, payload)


def test_a_copied_attribute_does_not_move_its_element_to_another_namespace(tmp_path):
    body = '<p:o xmlns:p="urn:new"><p:i><xsl:copy-of select="//@*"/></p:i></p:o>'
    (inner,) = etree.fromstring(result(tmp_path, body, XML, '<a xmlns:p="urn:old" p:x="1"/>'))
    assert (inner.tag, inner.keys()) == ("{urn:new}i", ["{urn:old}x"])


def test_apply_imports_reaches_only_what_its_own_file_imports(tmp_path):
    write(tmp_path / "other.xsl", sheet(top=template("a", "other")))
    write(tmp_path / "lib.xsl", sheet(top=template("a", "<xsl:apply-imports/>")))
    top = f'<xsl:import href="other.xsl"/>{IMPORT}{TEXT}'
    assert result(tmp_path, "<xsl:apply-templates/>", top, "<a>built-in</a>") == "built-in"


def test_nothing_is_added_to_a_page(tmp_path):
    top = '<xsl:output method="xml" doctype-public="-//W3C//DTD XHTML 1.0 Strict//EN" doctype-system="x"/>'
    assert result(tmp_path, "<html><head/></html>", top).endswith("<html><head/></html>")
    assert result(tmp_path, '<html><meta name="a"/></html>', "").count("<meta") == 1


@pytest.mark.parametrize(
    ("body", "top", "cause"),
    [
        ("<o/>", '<xsl:strip-space elements="a"/><xsl:preserve-space elements="a"/>', "conflicting"),
        (value("document('main.xsl', nothing)"), TEXT, "empty sequence"),
        (
            value("0.1234567890123456") + value("s:padding(1)"),
            TEXT,
            r"over 15 digits.*refuses .*s:padding\(\)",
        ),
    ],
)
def test_what_neither_engine_runs_rightly_is_refused(tmp_path, body, top, cause):
    with pytest.raises((SettingError, StepError), match=cause):
        result(tmp_path, body, top, root='version="1.0" xmlns:s="http://exslt.org/strings"')


def sorted_by(folder, attributes, words, version="1.0"):
    body = each("//b", f"<xsl:sort {attributes}/>{value('.')}|")
    payload = "<a>" + "".join(f"<b>{word}</b>" for word in words) + "</a>"
    return result(folder, body, payload=payload, root=f'version="{version}"').split("|")[:-1]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    ("attributes", "order"),
    [
        ('lang="sv-SE"', "_|10|9|Aho|van Dam|vana|Über|Zorn|Åke|ärm|Ärm|Öst"),
        ('lang="de" case-order="upper-first"', "Ärm|ärm|Arzt|Masse|Maße|Mast|Ofen|Øl|Über|Zorn"),
        ('lang="da"', "Abe|Zorn|Ærø|Øl|Aalborg|Århus"),
        ('lang="cs"', "cena|čaj|hrad|Chata|ideál"),
        ('lang="ru"', "еж|ёж|Жук|иск|йод|Я|Zorn"),
        ('case-order="lower-first" order="descending"', "B|b|á|A|a"),
    ],
)
def test_sorting_follows_the_language(tmp_path, version, attributes, order):
    words = order.split("|")
    assert sorted_by(tmp_path, attributes, reversed(words), version) == words


def test_libxslt_sorts_in_a_computed_language(tmp_path, without_saxon):
    assert sorted_by(tmp_path, """lang="{'fi'}-FI" """, "äza") == ["a", "z", "ä"]
    assert sorted_by(tmp_path, """lang="fi" data-type="{'number'}" """, ["10", "9"]) == ["9", "10"]
    with pytest.raises(StepError, match="cannot sort in the language 'ja'"):
        sorted_by(tmp_path, """lang="{'ja'}" """, "ba")


@pytest.mark.parametrize(
    ("version", "lang", "cause"),
    [("1.0", "ja", "one of cs, da"), ("2.0", "ja", "one of"), ("2.0", "{.}", "computed")],
)
def test_an_order_that_is_not_known_is_refused(tmp_path, version, lang, cause):
    with pytest.raises(SettingError, match=f"line 3: .*{cause}"):
        sorted_by(tmp_path, f'lang="{lang}"', "ba", version)
