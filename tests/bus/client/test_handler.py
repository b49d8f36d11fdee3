import logging

import pytest

from ferrybus import LogHandler
from ferrybus.bus import wire
from tests.bus.client.looking import address, at_broker, logged, messages, output_of, refuse_writes


@pytest.fixture
def logger(state):
    made = logging.Logger("billing.run")
    made.addHandler(handler := LogHandler(state))
    yield made
    handler.close()


def stored(logger, state):
    logger.handlers[0].flush()
    return logged(state)


def test_levels_are_mapped_and_the_original_is_kept(logger, state):
    for level in (10, 20, 30, 35, 40, 50):
        logger.log(level, "run %d", 7)
    events = stored(logger, state)
    assert [each.level for each in events] == ["info", "info", "warning", "warning", "error", "error"]
    assert (events[-1].message, events[-1].source) == ("run 7", "billing.run")
    assert events[-1].headers == {"logger": "billing.run", "log_level": "CRITICAL"}


def test_exceptions_and_extras_are_kept(logger, state):
    try:
        {}["customer"]
    except KeyError:
        logger.exception("failed", extra={"batch": 42, "lines": [1], "event_id": 9})
    (event,) = stored(logger, state)
    assert event.message.startswith("failed\nTraceback")
    assert event.message.endswith("KeyError: 'customer'")
    assert event.headers.items() >= {"exception": "KeyError", "batch": "42", "lines": "[1]"}.items()
    assert event.data == {"event_id": 9}


@pytest.mark.parametrize(
    ("filler", "extra"),
    [
        ("x" * 2_000_000, {}),
        ("\N{FERRY}\udcff" * 30_000, {}),
        ("", {"body": "ä" * 500_000}),
        ("", {f"key{number}": "v" for number in range(100)}),
        ("", {f"{number}" + "🚢" * 300: "🚢" * 300 for number in range(61)}),
    ],
    ids=["long", "wide", "header", "many", "names"],
)
def test_an_oversized_record_is_cut_and_marked(logger, state, filler, extra):
    logger.info(f"start{filler}end", extra=extra)
    (event,) = wire.decode(wire.encode(stored(logger, state)))
    assert (event.message[:5], event.message[-3:], event.headers["truncated"]) == ("start", "end", "true")


def test_a_record_that_cannot_be_formatted_is_still_stored(logger, state):
    class Awkward:
        def __str__(self):
            logger.info("from within")
            raise ValueError

    logger.info("run %d", "seven", extra={"thing": Awkward()})
    (event,) = stored(logger, state)
    assert event.message.startswith("run %d [cannot be formatted: TypeError")
    assert "Awkward" in event.headers["thing"]


def test_a_logger_cannot_pass_for_the_engine(logger, state):
    logger.name = "ferrybus"
    logger.info("a")
    assert stored(logger, state)[0].source == "python"


def test_a_failing_log_is_told_on_standard_error_and_not_raised(logger, state, capsys):
    refuse_writes(state)
    logger.info("a")
    logger.handlers[0].flush()
    for _ in range(100):
        logger.info("b")
    logger.handlers[0].close()
    lines = capsys.readouterr().err.splitlines()
    assert 0 < len(lines) <= 3
    assert all("the disk is full" in line for line in lines)


def test_a_handler_goes_on_after_a_framework_has_configured_logging(state, program):
    code = """
        import logging.config
        from ferrybus import LogHandler
        logging.getLogger("app").addHandler(LogHandler(args[0]))
        logging.getLogger("app").error("a")
        logging.config.dictConfig({"version": 1, "disable_existing_loggers": False})
        logging.getLogger("app").error("b")
    """
    output_of(program(code, state))
    assert messages(logged(state)) == ["a", "b"]


def test_what_the_sdk_logs_while_sending_makes_no_events(broker, program):
    code = """
        import logging
        from ferrybus import LogHandler
        logging.basicConfig(level=logging.DEBUG, handlers=[handler := LogHandler(args[0])], format="%(message)s")
        logging.info("a")
        handler.client.wait_until_delivered()
        logging.getLogger("azure.servicebus").warning("the program's own use of the SDK")
    """
    output_of(program(code, address(broker)))
    assert messages(at_broker(broker)) == ["a", "the program's own use of the SDK"]
