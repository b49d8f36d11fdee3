import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from lxml import etree

from ferrybus.processing_steps import File, StepError
from tests.processing_steps import sheets
from tests.processing_steps.running import run_step
from tests.processing_steps.sheets import TEXT, XSL, sheet, transform, value, write, xslt

ECHO = sheet(value("."), TEXT)


@pytest.fixture(autouse=True, params=["lxml", pytest.param("saxon", marks=pytest.mark.slow)])
def engine(request, monkeypatch):
    monkeypatch.setattr(sheets, "VERSION", {"lxml": "1.0", "saxon": "2.0"}[request.param])
    return request.param


@pytest.mark.parametrize(
    ("encoding", "codec", "mark"),
    [
        ("UTF-8", "utf-8", b""),
        ("windows-1252", "cp1252", b""),
        ("UTF-16", "utf-16-le", b"\xff\xfe"),
        ("UTF-16BE", "utf-16-be", b""),
        ("IBM01140", "cp1140", b""),
    ],
)
@pytest.mark.parametrize("method", ["xml", "text"])
def test_the_bytes_are_what_the_sheet_asks_for(tmp_path, engine, method, encoding, codec, mark):
    step = xslt(tmp_path, sheet("<o>ä€&amp;</o>", f'<xsl:output method="{method}" encoding="{encoding}"/>'))
    output = run_step(step, File.of("a.xml", b"<a/>"))
    text = "ä€&" if method == "text" else f'<?xml version="1.0" encoding="{encoding}"?>\n<o>ä€&amp;</o>\n'
    text = text if engine == "lxml" else text.replace("\n", "")
    assert (output.read(), output.encoding) == (mark + text.encode(codec), codec)


def test_xml_carries_lacking_characters_as_references(tmp_path):
    top = '<xsl:output encoding="ISO-8859-1" cdata-section-elements="c"/>'
    root = etree.fromstring(transform(xslt(tmp_path, sheet("""<o a="'€>">€<c>ä€&lt;</c></o>""", top))))
    assert (root.get("a"), root.text, root[0].text) == ("'€>", "€", "ä€<")


def test_html_names_its_encoding(tmp_path):
    page = transform(
        xslt(tmp_path, sheet("<html><head/><p>ä€</p></html>", '<xsl:output encoding="latin1"/>'))
    )
    assert b"ISO-8859-1" in page
    assert b"<p>\xe4&#8364;</p>" in page


@pytest.mark.parametrize(
    ("method", "body"),
    [
        ("text", "a€b"),
        ("xml", "<o><xsl:comment>€</xsl:comment></o>"),
        ("xml", '<o><xsl:processing-instruction name="p">>€</xsl:processing-instruction></o>'),
        ("xml", "<ж/>"),
        ("xml", '<o ж="1"/>'),
        ("html", "<html><script>€</script></html>"),
    ],
)
def test_a_lacking_character_fails_where_no_reference_can_stand(tmp_path, method, body):
    step = xslt(tmp_path, sheet(body, f'<xsl:output method="{method}" encoding="ISO-8859-1"/>'))
    with pytest.raises(
        StepError, match=r"line \d, column \d+ of the result: U\+\w+ .* does not exist in ISO"
    ):
        transform(step)


def test_output_settings_follow_import_precedence(tmp_path):
    write(tmp_path / "low.xsl", sheet("ä", '<xsl:output method="text" encoding="UTF-16"/>'))
    write(tmp_path / "same.xsl", sheet(top='<xsl:output encoding="ISO-8859-1"/>'))
    assert transform(xslt(tmp_path, sheet(top='<xsl:import href="low.xsl"/>'))) == b"\xff\xfe\xe4\0"
    top = '<xsl:import href="low.xsl"/><xsl:include href="same.xsl"/>'
    assert transform(xslt(tmp_path, sheet(top=top))) == b"\xe4"
    top = '<xsl:import href="low.xsl"/><xsl:output encoding="UTF-8"/>'
    assert transform(xslt(tmp_path, sheet(top=top))) == b"\xc3\xa4"


def test_a_simplified_sheet_runs(tmp_path):
    assert b"<o>1</o>" in transform(
        xslt(tmp_path, f'<o {XSL} xsl:version="1.0">{value("a")}</o>'), "<a>1</a>"
    )


@pytest.mark.parametrize(
    "href", ["../shared ä/my lib.xsl", "../shared%20%C3%A4/my%20lib.xsl", r"..\shared ä\my lib.xsl"]
)
def test_an_include_is_found_as_people_write_and_save_it(tmp_path, href):
    library = '<!DOCTYPE x SYSTEM "gone.dtd" [<!ENTITY a "ä">]>\r\n' + sheet(
        "&a;" + value("count(document(''))")
    )
    write(tmp_path / "shared ä/my lib.xsl", library, "utf-16")
    assert (
        transform(xslt(tmp_path / "100% #1", sheet(top=f'<xsl:include href="{href}"/>{TEXT}')))
        == "ä1".encode()
    )


def test_an_edit_takes_effect_at_the_next_check_and_not_before(tmp_path):
    write(tmp_path / "lib.xsl", sheet("old"))
    step = xslt(tmp_path, sheet(top=f'<xsl:include href="lib.xsl"/>{TEXT}'))
    write(tmp_path / "lib.xsl", sheet("new"))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(transform, step).result() == b"old"
    step.check()
    assert transform(step) == b"new"


def test_parameters_are_text_and_take_macros(tmp_path):
    top = f'{TEXT}<xsl:param name="p"/><xsl:param name="q"/>'
    parameters = {"p": """1 + 1 '" %Date% """, "q": "%SourceFileName%"}
    step = xslt(tmp_path, sheet(value("concat($p, $q)"), top), parameters=parameters)
    assert transform(step) == b"""1 + 1 '" 2008-08-26 a"""
    with pytest.raises(StepError, match="parameter 'q'"):
        run_step(step, File.of("\udce4.xml", b"<a/>"))


@pytest.mark.parametrize(
    ("declared", "codec"),
    [
        ("UTF-8", "utf-8-sig"),
        ("UTF-16", "utf-16"),
        ("UTF-16BE", "utf-16-be"),
        ("UTF-8", "utf-16"),
        ("windows-1252", "cp1252"),
    ],
)
def test_a_payload_reads_the_same_however_it_was_saved(tmp_path, declared, codec):
    payload = f'<?xml version="1.0" encoding="{declared}"?>\r\n<a>ä\r\n€</a>\r\n'.encode(codec)
    assert transform(xslt(tmp_path, ECHO), payload) == "ä\n€".encode()


@pytest.mark.parametrize(("start", "codec"), [("", "cp1252"), ("", "cp037"), ("\ufeff", "utf-16-be")])
def test_the_encoding_that_the_step_before_wrote_is_used(tmp_path, start, codec):
    file = replace(File.of("a.xml", f"{start}<a>ä</a>".encode(codec)), encoding=codec)
    assert run_step(xslt(tmp_path, ECHO), file).read() == "ä".encode()


BOMB = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12))


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"<a>\n<b></a>", r"line 2, column 8: Opening and ending tag mismatch"),
        (b"", "line 1, column 1: Document is empty"),
        (b"<a>\xe4</a>", "Save it in the encoding that it declares"),
        (b'<?xml version="1.0" encoding="utf-16"?><a/>', "declares utf-16 but is not saved in it"),
        (b'\n<?xml version="1.0"?><a/>', "Remove what stands before it"),
        (f'<!DOCTYPE a [<!ENTITY e0 "x">{BOMB}]><a>&e12;</a>', "entities expand"),
        ("<a>" * 5000 + "</a>" * 5000, "depth"),
    ],
    ids=range(7),
)
def test_a_bad_payload_fails_with_place_and_cause(tmp_path, payload, message):
    with pytest.raises(StepError, match=message):
        transform(xslt(tmp_path, ECHO), payload)


def test_an_embedded_attachment_and_an_internal_dtd_are_read(tmp_path):
    assert len(transform(xslt(tmp_path, ECHO), f"<a>{'x' * 11_000_000}</a>")) == 11_000_000
    payload = '<!DOCTYPE a SYSTEM "gone.dtd" [<!ATTLIST a b CDATA "1"><!ENTITY c "2">]><a>&c;</a>'
    assert transform(xslt(tmp_path, sheet(value("concat(a/@b, a)"), TEXT)), payload) == b"12"


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with pytest.raises(StepError, match=r"limit is 1\.0 KiB.*max_size"):
        run_step(xslt(tmp_path, ECHO, max_size="1KiB"), File("a.xml", 1025, "", pytest.fail))


def test_external_entities_are_read_neither_in_payloads_nor_in_lookups(tmp_path):
    write(tmp_path / "private.txt", "private")
    hostile = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "private.txt").as_uri()}">]><a>&e;</a>'
    write(tmp_path / "lookup.xml", hostile)
    step = xslt(tmp_path, sheet(value("document(string(a))"), TEXT))
    for payload in (hostile, "<a>lookup.xml</a>"):
        with pytest.raises(StepError, match="External entities and DTDs are never read"):
            transform(step, payload)


def test_lookups_stay_within_the_sheets_folder(tmp_path):
    for name in ("sheets/rates/eur.xml", "sheets/.state/a.xml", "outside.xml"):
        write(tmp_path / name, "<r>1,5 €</r>", "utf-16")
    (tmp_path / "sheets/link.xml").symlink_to(tmp_path / "outside.xml")
    step = xslt(tmp_path / "sheets", sheet(value("document(string(a))"), TEXT))
    assert transform(step, "<a>rates/eur.xml</a>") == "1,5 €".encode()
    for reference in (
        "../outside.xml",
        "%2e%2e/outside.xml",
        tmp_path / "outside.xml",
        "link.xml",
        ".state/a.xml",
    ):
        with pytest.raises(StepError, match="may not read"):
            transform(step, f"<a>{reference}</a>")
    with pytest.raises(StepError, match="no such file"):
        transform(step, "<a>rates/usd.xml</a>")
    with pytest.raises(StepError, match="may not read"):
        transform(xslt(tmp_path / "sheets", sheet(value("document(a)"), TEXT)), "<a>rates/eur.xml</a>")


def test_nothing_is_fetched_from_the_network(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a"
        with pytest.raises(StepError, match="may not read"):
            transform(xslt(tmp_path, sheet(value("document(string(a))"), TEXT)), f"<a>{url}</a>")
        assert transform(xslt(tmp_path, ECHO), f'<!DOCTYPE a SYSTEM "{url}"><a>1</a>') == b"1"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            '<o/><xsl:message>note</xsl:message><xsl:message terminate="yes">No\n IBAN</xsl:message>',
            " stopped: No IBAN$",
        ),
        ('<xsl:element name="{1 + count(a)}"/>', ", line 3: .*(not a valid QName|[iI]nvalid element name)"),
        ('<o><xsl:apply-templates select="."/></o>', ", line 3: .*infinite (template )?recursion"),
    ],
)
def test_a_sheet_that_stops_fails_the_file_with_its_reason(tmp_path, body, message):
    with pytest.raises(StepError, match=rf"main\.xsl{message}"):
        transform(xslt(tmp_path, sheet(body)))


def test_only_a_text_result_may_be_without_an_element(tmp_path):
    unmatched = '<xsl:template match="order"><o/></xsl:template>'
    for text in (sheet(""), sheet(top=unmatched), sheet("<xsl:comment>&lt;o></xsl:comment>")):
        with pytest.raises(StepError, match="holds no element"):
            transform(xslt(tmp_path, text), '<order xmlns="urn:new">12</order>')
    assert transform(xslt(tmp_path, sheet("", TEXT))) == b""
    unwrap = sheet('<xsl:value-of select="a" disable-output-escaping="yes"/>')
    assert b"<b/>" in transform(xslt(tmp_path, unwrap), "<a>&lt;b/></a>")


def test_a_computed_number_is_never_delivered_with_an_exponent(tmp_path):
    payload = "<a><n>1500000000.25</n><n>1500000000.25</n></a>"
    for expression in ("sum(//n)", "number(0.1) + 0.2 - 0.3"):
        with pytest.raises(StepError, match="format-number"):
            transform(xslt(tmp_path, sheet(value(expression), TEXT)), payload)
    formatted = sheet(value("format-number(sum(//n), '0.00')"), TEXT)
    assert transform(xslt(tmp_path, formatted), payload) == b"3000000000.50"
    assert transform(xslt(tmp_path, ECHO), "<a>1.5e+09</a>") == b"1.5e+09"


@pytest.mark.slow
def test_files_at_once_get_their_own_results_and_messages(tmp_path):
    write(tmp_path / "unit.xml", "<u>€</u>")
    body = f'<xsl:if test="a mod 2"><xsl:message terminate="yes">{value("a")}</xsl:message></xsl:if>'
    step = xslt(tmp_path, sheet(body + value("concat(a, document('unit.xml'))"), TEXT))

    def outcome(number):
        try:
            return transform(step, f"<a>{number}</a>").decode()
        except StepError as error:
            return str(error).split()[-1]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(outcome, range(400))) == [f"{n}" if n % 2 else f"{n}€" for n in range(400)]
