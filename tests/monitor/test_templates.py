import re
from datetime import datetime

import pytest
from lxml import html

from ferrybus.monitor import templates
from ferrybus.monitor.templates import Template, TemplateError

NASTY = "<img src=x onerror=y> &lt;i&gt; %3Cu%3E \" title=' {{ 7 | times: 7 }}"


def render(source, **variables):
    return Template(source, is_html=True).render(variables)


def test_a_template_for_radon_has_all_its_variables(site):
    site.configure(
        max_events=2,
        subject="{{ count }} & {{ events.size }}: {{ events.first.message }}",
        body="""{{ config.filter_string }}|{{ config.time_limit }}|{{ config.max_messages }}|{{ event_log_name }}
            {{ config.use_max_messages }}|{{ start_time }}|{{ current_time }}<table>{% for e in events %}
            <tr bgcolor='{% cycle '#fff', undefined %}'><td>{{ e.entry_type }},{{ e.error_level }},{{ e.source }},
            {{- e.event_id }},{{ e.instance_id }},{{ e.index }},{{ e.category }},{{ e.category_number }},
            {{- e.time_generated }},{{ e.message | match_first: 'order (?<n>\\d+)' }}</td></tr>{% endfor %}</table>""",
    )
    site.log("order 1", "order 22 <a>", "order 22 <a>", data={"event_id": 7})
    (mail,) = site.monitor()
    assert mail.subject == "3 & 2: order 22 <a>"
    assert re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "T", mail.text).splitlines()[:3] == [
        'EntryType = "Error"|01:00:00|2|ferrybus true|T|T',
        "",
        "Error,2,billing,7,7,3,,0,T,22",
    ]
    assert "There is no room here for 1 of them" in mail.html
    assert len(mail.table) == 3


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("dd.MM.yyyy HH:mm:ss.fff", "02.03.2026 07:05:09.042"),
        ("d/M 'at' h tt", "2/3 at 7 AM"),
        ("R", "Mon, 02 Mar 2026 07:05:09 GMT"),
        ("", "2026-03-02 07:05:09"),
        ("s.FFFFF", "9.042"),
        ("%Y", "2026"),
    ],
)
def test_dates_take_the_patterns_of_dotnet_and_of_liquid(pattern, expected):
    moment = datetime(2026, 3, 2, 7, 5, 9, 42000).astimezone()
    assert render("{{ t | date: p }}", t=moment, p=pattern) == expected


@pytest.mark.parametrize(
    ("pattern", "expected"), [(r"(\d)(\d)", "1"), (r"\d+", "12"), ("x", ""), ("(x)?a", "")]
)
def test_match_first_gives_the_group_else_the_match_else_nothing(pattern, expected):
    assert render(f"{{{{ 'a12' | match_first: '{pattern}' }}}}") == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{% assign rowInk = 'red' %}{% cycle rowink %}{% capture A %}b{% endcapture %}{{ a }}", "redb"),
        ("{% for E in Events %}{{ e.Source | Upcase }}{{ E.headers.orderid }}{% endfor %}", "PAY5"),
        ("{{ events | map: 'Source' | first }}", "pay"),
        ("{% if events[0].gone == blank and nil == blank and blank == false %}yes{% endif %}", "yes"),
        ("{% if gone != blank or 0 == blank or m == blank or nil == empty %}yes{% endif %}no", "no"),
        ("{{ '2026-03-02' | date: gone }}", "2026-03-02"),
        ("{% case 3 %}{% when 1, 2 or 3 %}a{% endcase %}{% comment %}{% when ? %}{% endcomment %}", "a"),
        ("a{% if true %} {% endif %}b", "a b"),
        ("a\r\nb\rc", "a\r\nb\rc"),
        ("{{ m | escape | truncate: 8 }}", "&lt;a&gt; 1..."),
        ("{{ '<b>' | escape }}{{ m | escape | h | slice: 0, 3 }}", "&lt;b&gt;&lt;a&gt;"),
        (r"{{ m | replace: '\n', '<br>' }}", "&lt;a&gt; 12.5<br>b"),
        (r"{{ m | replace_first: '(<\w>) (?<n>\d)', '<i>${n}$1</i>' }}", "<i>1&lt;a&gt;</i>2.5\nb"),
        (r"{{ m | replace: '[0-9]' | replace: '.', ',' }}", "&lt;a&gt; ,\nb"),
        ("{{ m | escape | replace: '.', '<br>' }}", "&lt;a&gt; 12<br>5\nb"),
        ("{{ m | replace: '.', '$0' | truncate: 99 }}", "&lt;a&gt; 12$05\nb"),
        (r"{{ 'c:\data\in' | replace: 'c:\data\in', 'x' }}", "x"),
        (r"{{ 'a\b' | replace: '\', '/' }}", "a/b"),
        (r"{% assign n = m | match_first: '\d+' %}{% if n > 5 and 12 == n %}yes{% endif %}", "yes"),
        ("{% assign n = m | match_first: 'x' %}{% unless n > 5 %}no{% endunless %}", "no"),
    ],
)
def test_templates_read_as_in_dotliquid(source, expected):
    events = [{"source": "pay", "headers": {"OrderId": "5"}}]
    assert render(source, events=events, m="<a> 12.5\nb") == expected


@pytest.mark.parametrize(
    "body",
    [
        "<p>{{ events[0].message | escape | newline_to_br }}</p>",
        "{{ events[0].message | newline_to_br }}",
        "<table>{% tablerow e in events %}{{ e.message | newline_to_br }}{% endtablerow %}</table>",
        "<![office only]>{{ events[0].message | newline_to_br }}",
    ],
)
def test_markup_that_a_template_asks_for_is_not_refused(site, body):
    site.configure(body=body)
    site.log("a <\nb")
    (mail,) = site.monitor()
    assert mail.text == "a <\nb\n"
    assert "pre-wrap" not in mail.html


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% case 1 %}{% when 2 and 1 %}a{% endcase %}", "column 23: unexpected token and"),
        ("{% case 1 %}{% when 2 1 %}a{% endcase %}", "column 23: unexpected token"),
        ("{% case 1 %}{% when 2, , 1 %}a{% endcase %}", "column 24"),
        ("{% comment %}{% {% endcomment %}", "in this comment is not closed"),
        ("{{ current_time | Date }}", "date needs a pattern"),
    ],
)
def test_a_malformed_template_is_refused(source, cause):
    with pytest.raises(TemplateError, match=cause):
        Template(source, is_html=True)


def test_a_subject_is_escaped_only_where_it_asks_for_that():
    subject = Template("{{ m }} {{ m | escape }} {{ m | h }} {{ m | h | escape_once }}", is_html=False)
    assert subject.render({"m": "<"}) == "< &lt; &lt; &lt;"


def test_no_filter_turns_event_text_into_markup():
    names = list(templates._environment(True).filters)
    uses = [
        f"{value} | {name}{rest}" for name in names for value in ("m", "c") for rest in ("", ": m", ": c, m")
    ]
    uses += [f"'a' | {name}: {rest}" for name in names for rest in ("m", "'a', m", "c", "'.+', m")]
    uses += [f"{value} | replace: '(.+)', {new}" for value in "mc" for new in ("'$1'", "m", "c")]
    uses += [f"{start} | {name} | safe" for name in names for start in ("m | escape", "c | escape_once")]
    results = []
    for use in uses:
        try:
            source = f"{{% capture c %}}{{{{ m }}}}{{% endcapture %}}{{% assign v = {use} %}}{{{{ v }}}}"
            results.append(render(source + "{% cycle v %}{% echo v %}", m=NASTY))
        except TemplateError:
            continue
        assert not set(results[-1]) & set("<>\"'"), use
    assert sum("&lt;img" in each for each in results) > 100


@pytest.mark.parametrize(
    "body",
    [
        None,
        "<p title={{ events[0].message }}>{{ events[0].message | raw }}</p>",
        "<p title='{{ events[0].message }}'>{{ events[0].message | match_first: '<.*' | newline_to_br }}</p>",
        "<p {{ events[0].source }}>x</p>",
        "<{{ events[0].source }}>x",
    ],
)
def test_event_text_becomes_no_tag_and_no_attribute(site, body):
    site.configure(**{"body": body} if body else {})
    site.log(NASTY, source="img onerror=y")
    site.ferrybus("monitor")
    page = html.fromstring(site.mails[0].html)
    assert not page.xpath("//img | //i | //u | //*[@onerror] | //*[@src]")
    assert NASTY in page.text_content()


def test_event_text_becomes_no_script_url(site):
    site.configure(body='<a href="{{ events[0].message }}">more</a>')
    site.log("javascript:alert(1)")
    assert "become markup" in site.ferrybus("monitor").err
    assert "href" not in site.mails[0].html


@pytest.mark.parametrize("subject", [None, "{{ events[0].message }}"])
def test_event_text_becomes_no_header(site, subject):
    site.configure(**{"subject": subject} if subject else {})
    for text in (
        "a\r\nBcc: x@example.com",
        "=?utf-8?q?a=0D=0ABcc:_x@example.com?=",
        "ä\u2028Bcc: x\r\n.\r\n" * 99,
    ):
        site.log(text)
        (mail,) = site.monitor()
        assert (mail.recipients, mail.message["Bcc"]) == (["ops@example.com"], None)
        assert "Bcc" in mail.subject
        assert mail.subject.isprintable()
        assert mail.raw.isascii()
        assert max(map(len, mail.raw.splitlines())) < 999


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{% for i in (1..events[0].event_id) reversed %}{% endfor %}", "a range may have"),
        ("{{ (1..2000000000) | join }}", "a range may have"),
        ("{% for i in (1..999) %}{% for j in (1..999) %}{% endfor %}{% endfor %}", "loop iteration limit"),
        (
            "{% assign s = 'ab' %}{% for i in (1..40) %}{% assign s = s | append: s %}{% endfor %}",
            "too large",
        ),
        ("{% for i in (1..9999) %}{{ events[0].message }}{% endfor %}", "output stream limit"),
        ("{{ events[0].message | match_first: '^(a|aa)+$' }}", "took over"),
        ("\n{{ count | divided_by: 0 }}", "line 2"),
        ("{% if count > 5 %}many{% endif %}", "no text"),
    ],
)
def test_a_template_that_fails_gives_way_to_the_default_mail(site, monkeypatch, body, cause):
    monkeypatch.setattr(templates, "_SECONDS", 0.2 if "match_first" in body else 60)
    site.configure(body=body)
    site.log("a" * 1000 + "!", data={"event_id": 2_000_000_000})
    assert cause in site.ferrybus("monitor").err
    (mail,) = site.mails
    assert "The template for the body failed" in mail.text
    assert "  > aaaa" in mail.text
    assert cause in site.ferrybus("status").out


def test_a_template_without_tags_keeps_its_lines(site):
    site.configure(body="{% for e in events %}{{ e.message }}\n{% endfor %}")
    site.log("a < b", "c")
    (mail,) = site.monitor()
    assert mail.text == "c\na < b\n"
    assert "pre-wrap" in mail.html
