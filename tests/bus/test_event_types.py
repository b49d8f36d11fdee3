import ast
import re

from ferrybus.bus.event_types import EVENT_TYPES
from tests.support.project import REPOSITORY

NOUN_VERB = re.compile(r"[a-z]+\.[a-z_]+")
# Module paths and file names have the same shape.
OTHER = re.compile(r"ferrybus\..*|.*\.(sqlite|postgresql|txt|yaml|json|jsonl|xml|py|gz|lock|tmp|ppk)")
MAKERS = {"Event", "event", "file_event", "record", "report"}


def types_in(source):
    """Texts shaped like a type that have a known noun, or that are given to something which makes events."""
    nouns = {name.split(".")[0] for name in EVENT_TYPES}
    for node in ast.walk(ast.parse(source)):
        is_maker = isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1].lstrip("_") in MAKERS
        for each in [*node.args, *(keyword.value for keyword in node.keywords)] if is_maker else [node]:
            text = each.value if isinstance(each, ast.Constant) and isinstance(each.value, str) else ""
            if (
                NOUN_VERB.fullmatch(text)
                and not OTHER.fullmatch(text)
                and (is_maker or text.split(".")[0] in nouns)
            ):
                yield text


def test_the_scan_sees_new_verbs_and_new_nouns():
    source = 'kind = "file.eaten"; Event(type="moon.rose"); run.report("sun.set"); open("log.sqlite", "a.b")'
    assert set(types_in(source)) == {"file.eaten", "moon.rose", "sun.set"}


def test_every_type_in_the_source_is_in_the_table():
    used = {name for path in (REPOSITORY / "ferrybus").rglob("*.py") for name in types_in(path.read_bytes())}
    assert used - set(EVENT_TYPES) == set(), (
        "add them to ferrybus/bus/event_types.py and docs/reference/events.md"
    )


def test_no_two_types_share_a_number():
    numbers = [each.event_id for each in EVENT_TYPES.values() if each.event_id is not None]
    assert len(numbers) == len(set(numbers))


def test_the_page_has_every_type_with_its_number():
    page = (REPOSITORY / "docs/reference/events.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+|its own) \| `(.*?)` \| [^|]", page, re.MULTILINE)
    assert sorted(rows) == sorted(
        (str(each.event_id or "its own"), name) for name, each in EVENT_TYPES.items()
    )
