"""Notices through Apprise. A chat is a mock on loopback, and requests to a fixed host are caught before they leave."""

import json
import logging
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from ferrybus.monitor.notices import inert
from tests.support.project import config

TOKEN = "s3cretT0ken"
HOSTILE = "<!channel> <at>boss</at> @everyone [pay](https:evil.example) *now* _do_ `it` www.evil.com {{DATE(1)}}.csv"
FIXED_HOSTS = {
    "slack": f"https://hooks.slack.com/services/T1/B2/{TOKEN}",
    "slack blocks": f"slack://T1/B2/{TOKEN}?blocks=yes",
    "teams": f"workflows://teams.invalid/abc/{TOKEN}",
    "discord": f"https://discord.com/api/webhooks/123/{TOKEN}",
    "discord embeds": f"discord://123/{TOKEN}?format=markdown",
    "mattermost": f"mmost://chat.invalid/{TOKEN}",
    "telegram": f"tgram://123456789:{TOKEN}/1",
}


class Chat(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.posts, self.status, self.may_answer = [], 200, threading.Event()
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"
        self.may_answer.set()
        self.has_request, self.has_post = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        """A client that was killed."""

    @property
    def titles(self):
        return [each["title"].rpartition(" [")[0] for each in self.posts]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        chat, post = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        chat.has_request.release()
        chat.may_answer.wait(30)
        if chat.status == 200:
            chat.posts.append(post)
            chat.has_post.release()
        self.send_response(chat.status)
        self.send_header("Location", "/login")
        self.end_headers()
        self.wfile.write(self.path.encode())  # as error pages do

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def chats(monkeypatch):
    made = Chat(), Chat()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("FIRST", made[0].url)
    monkeypatch.setenv("SECOND", made[1].url)
    yield made
    for each in made:
        each.may_answer.set()
        each.shutdown()
        each.server_close()


@pytest.fixture
def caught(monkeypatch):
    """What would have been sent."""
    payloads = []

    def send(adapter, request, **options):
        payloads.append(json.loads(request.body))
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    return payloads


def without_mail(site, *urls, extra="", **monitor):
    monitors = json.dumps({"ops": {"notify": urls, **monitor}})
    site.project.write(
        "ferrybus.yaml", f"monitors: {monitors}\n" + config(source="quiet_for: 0", extra=extra)
    )


def texts_in(payload):
    if isinstance(payload, str):
        return [payload]
    inner = payload.values() if isinstance(payload, dict) else payload if isinstance(payload, list) else ()
    return [text for each in inner for text in texts_in(each)]


def test_a_failure_its_repeats_and_its_recovery_need_no_mail_server(site, chats):
    without_mail(site, "${FIRST}", extra="description: SEPA payments\nowner: anna@example.com")
    assert site.ferrybus("check").code == 0
    site.block("a.csv", "b.csv")
    for _ in range(3):
        assert site.ferrybus("run", "t").code == 1
    site.unblock()
    assert site.ferrybus("run", "t").code == 0
    assert chats[0].titles == ["t is failing: 2 files failed", "t has recovered"]
    assert [each["type"] for each in chats[0].posts] == ["failure", "success"]
    assert "SEPA payments. Owner: anna@example.com." in chats[0].posts[0]["message"]
    assert site.ferrybus("status").code == 0


def test_a_channel_that_is_down_waits_alone_and_its_url_shows_nowhere(site, chats, caplog):
    caplog.set_level(logging.DEBUG)
    site.configure(notify=["${FIRST}", "${SECOND}"])
    chats[0].status, said = 404, []
    for word in "abcdefg":  # more than would stop a monitor whose only way out is down
        site.log(f"{word} broke")
        said.append(site.ferrybus("monitor"))
    assert (len(chats[0].posts), len(chats[1].posts), len(site.mails)) == (0, 7, 7)
    said += [site.ferrybus("mail", "list", "--json"), status := site.ferrybus("status")]
    assert status.code == 1
    assert "notice waiting: 1 error from billing: g broke" in status.out
    assert "channel ${FIRST}: JSON answered 404. Check the URL." in status.out
    assert TOKEN not in f"{said}{caplog.text}"
    assert not any(TOKEN.encode() in each for each in site.project.files().values())

    chats[0].status = 200
    assert site.ferrybus("mail", "retry").code == 0
    assert chats[1].titles == [f"1 error from billing: {word} broke" for word in "abcdefg"]
    assert chats[0].titles[1:] == chats[1].titles[2:]
    assert len(site.mails) == 7


def test_a_long_outage_ends_with_a_summary_and_the_latest_five(site, chats):
    without_mail(site, "${FIRST}", "${SECOND}")
    chats[0].status = 503
    for word in "abcdefghij":
        site.log(f"{word} broke")
        site.ferrybus("monitor")
    assert len(site.ferrybus("mail", "list", "--json").json) == 6
    chats[0].status = 200
    site.monitor()
    summary = chats[0].posts[0]
    assert summary["title"] == "5 earlier notices could not be posted"
    assert re.findall(r"(\w) broke", summary["message"]) == list("edcba")
    assert chats[0].titles[1:] == chats[1].titles[5:]
    assert not site.project.files(".ferrybus/content/mail")


def test_a_mail_server_that_is_down_holds_up_no_notice(site, chats):
    site.configure(notify="${FIRST}")
    site.server.stop()
    for word in "abcdefg":
        site.log(f"{word} broke")
        assert site.ferrybus("monitor").code == 1
    assert len(chats[0].posts) == 7


@pytest.mark.slow
def test_under_serve_a_channel_that_hangs_holds_up_no_other(site, chats):
    without_mail(site, chats[0].url + "?rto=60", "${SECOND}", least_interval=0)
    chats[0].may_answer.clear()
    site.log("a broke")
    site.project.start("serve", "--without", "console")
    assert chats[1].has_post.acquire(timeout=60)
    site.log("b broke")
    assert chats[1].has_post.acquire(timeout=25)
    assert not chats[0].posts


def test_a_corrected_url_gets_what_waits_and_a_removed_one_passes_it_to_nobody(site, chats):
    wrong = chats[0].url.replace("json:", "jsons:")
    without_mail(site, wrong + "?cto=0.1&rto=0.1", "${SECOND}")
    site.log("a broke")
    assert "cannot be reached" in site.ferrybus("monitor").err
    without_mail(site, "${SECOND}")
    assert site.ferrybus("monitor").code == 1
    without_mail(site, "${SECOND}", chats[0].url)
    site.monitor()
    assert (len(chats[0].posts), len(chats[1].posts)) == (1, 1)


def test_a_channel_under_a_new_name_does_not_get_the_copies_of_a_removed_one(site, chats):
    without_mail(site, "${FIRST}", chats[1].url)
    chats[0].status = 404
    site.log("a broke")
    site.ferrybus("monitor")
    without_mail(site, "${SECOND}")
    assert site.ferrybus("monitor").code == 1
    assert len(chats[1].posts) == 1


def test_status_shows_the_trouble_of_the_url_that_replaced_another(site, chats):
    chats[0].status, chats[1].status = 404, 403
    site.log("a broke")
    for url in ("${FIRST}", "${SECOND}"):
        without_mail(site, url)
        site.ferrybus("monitor")
    assert "channel ${SECOND}: JSON answered 403" in site.ferrybus("status").out


@pytest.mark.slow
def test_a_kill_while_a_notice_is_posted_repeats_only_that_one(site, chats):
    without_mail(site, "${FIRST}")
    chats[0].status = 503
    for word in "ab":
        site.log(f"{word} broke")
        site.ferrybus("monitor")
    chats[0].status = 200
    chats[0].may_answer.clear()
    while chats[0].has_request.acquire(blocking=False):
        pass
    process = site.project.start("monitor")
    assert chats[0].has_request.acquire(timeout=60)
    process.kill()
    process.wait()
    chats[0].may_answer.set()
    assert chats[0].has_post.acquire(timeout=60)
    site.monitor()
    assert chats[0].titles == [f"1 error from billing: {word} broke" for word in "aab"]


@pytest.mark.parametrize("status", [302, 400, 429, 500])
def test_a_notice_waits_after_any_answer_but_success_and_can_be_dropped(site, chats, status):
    without_mail(site, "${FIRST}")
    chats[0].status = status
    site.log("a broke")
    site.ferrybus("monitor")
    (waiting,) = site.ferrybus("mail", "list", "--json").json
    assert waiting["to"] == ["channel ${FIRST}"]
    assert site.ferrybus("mail", "drop", waiting["mail"]).code == 0
    assert site.ferrybus("status").code == 0


@pytest.mark.parametrize("service", FIXED_HOSTS)
def test_event_text_stays_text(site, caught, service):
    without_mail(site, FIXED_HOSTS[service])
    site.log(f"{HOSTILE} order_17.csv")
    site.monitor()
    (payload,) = caught
    sent = " ".join(each for each in texts_in(payload) if "boss" in each).replace("\\", "")
    assert "order_17.csv" in sent
    assert not re.search(r"<!|<at|&lt;|@\w|\]\(|\*now|_do_|`|www\.e|evil\.[ce]|\{\{", sent)
    assert not re.search("entities|allowed_mentions", json.dumps(payload))


@pytest.mark.parametrize(
    "text",
    [
        "/in/ORDERS_17.camt053.xml.asc",
        "inv#12.docx",
        "dump.tar.bz2",
        "orders@shop1",
        "ferrybus resolve 2d5a821a0a4dc09e --member north-1 with --delivered, --resend or --discard",
    ],
)
def test_usual_names_and_commands_can_be_copied(text):
    assert inert(text) == text


@pytest.mark.parametrize(
    "text", ["a@everyone", "a_@boss", "é@boss", "#ops", "evil.com.csv", "www.x1", "pay.zip"]
)
def test_what_a_chat_could_act_on_is_broken_up(text):
    assert inert(text) != text


def test_without_a_console_a_notice_gives_the_command_for_the_exact_names(site, caught):
    without_mail(site, FIXED_HOSTS["mattermost"])
    site.block("~a.zip")
    site.ferrybus("run", "t")
    assert f"ferrybus status -c {site.project / 'ferrybus.yaml'}\n" in caught[0]["text"]


@pytest.mark.parametrize(("query", "seconds"), [("", 30), ("?rto=2", 2)])
def test_a_slow_service_has_time_to_confirm(site, chats, monkeypatch, query, seconds):
    timeouts, send = [], requests.adapters.HTTPAdapter.send

    def note(adapter, request, **options):
        timeouts.append(options["timeout"])
        return send(adapter, request, **options)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", note)
    without_mail(site, chats[0].url + query)
    site.log("a broke")
    site.monitor()
    assert timeouts == [(4, seconds)]


def test_a_program_gets_the_exact_text(site, chats):
    without_mail(site, "${FIRST}")
    site.log(HOSTILE)
    site.monitor()
    assert HOSTILE in chats[0].posts[0]["message"]


@pytest.mark.parametrize(("service", "most"), [("teams", 1000), ("discord", 2000), ("telegram", 4096)])
def test_a_long_notice_is_cut_and_says_so(site, caught, service, most):
    without_mail(site, FIXED_HOSTS[service] + "?overflow=split")
    site.log(*(f"{letter} " + "went (very) wrong. " * 100 for letter in "abcdefghijklmnop"))
    site.monitor()
    (payload,) = caught
    text = max(texts_in(payload), key=len)
    assert 750 < len(text) <= most
    assert "There is more" in text[-70:]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"https://example.invalid/{TOKEN}", "Apprise cannot use this URL"),
        (f"slak://{TOKEN}", "Apprise cannot use this URL"),
        (f"slack://{TOKEN}", "Apprise cannot use this URL"),
        (f"json://a.invalid/{TOKEN}, json://b.invalid", "one URL for each item"),
        (f"tgram://123456789:{TOKEN}/1/2", "several targets"),
        ("${NOT_SET_AT_ALL}", "NOT_SET_AT_ALL"),
    ],
)
def test_check_refuses_a_bad_url_without_showing_it(site, caught, caplog, url, cause):
    caplog.set_level(logging.DEBUG)
    without_mail(site, url)
    outcome = site.ferrybus("check")
    assert outcome.code == 2
    assert "ferrybus.yaml:1" in outcome.err
    assert cause in outcome.err
    assert TOKEN not in outcome.err + caplog.text
    assert not caught


def test_a_dry_run_shows_the_notice(site, chats):
    without_mail(site, "${FIRST}", subject="{{ count }} wrong")
    site.log("a broke")
    assert "To: channel ${FIRST}\nSubject: 1 wrong" in site.ferrybus("monitor", "--dry-run").out
    assert not chats[0].posts
