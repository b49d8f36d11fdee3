"""Transfers with routes. Each route delivers into the destination's subfolder of its own name."""

import json

from tests.transfer.own_steps import PICKY

ORDER, INVOICE, NOTE = b"<Order>17</Order>", b"<Invoice>999</Invoice>", b"a note"
_STEPS = f"""{PICKY}
class Upper(Step):
    def process(self, file, context):
        yield Output(file.name, file.read().upper())
"""


def route(when=None, *steps, **destination):
    steps = [{"type": f"own:{each}"} if isinstance(each, str) else each for each in steps]
    return ({"when": when} if when else {}) | {"steps": steps, "destination": destination}


def reroute(world, routes, *, top=None, **transfer):
    world.plugin(_STEPS)
    world.configure(**transfer)
    config = json.loads(world.config.read_text()) | (top or {})
    job = config["transfers"]["job"]
    usual = job.pop("destination")
    job["routes"] = {}
    for name, each in routes.items():
        own = dict(each["destination"])
        place = {"path": f"{usual['path']}/{own.pop('folder', name)}"}
        job["routes"][name] = each | {"destination": ({} if "connection" in own else usual) | place | own}
    world.config.write_text(json.dumps(config))
    return world


def mixed_inbox(world):
    """One route makes two files, one passes the bytes on, and one takes the rest."""
    routes = {
        "erp": route({"xpath": "/Order"}, "Upper", "Twice", name="%Sequence% *"),
        "wms": route({"regex": "Order"}),
        "rest": route("otherwise", name="%Sequence% *"),
    }
    reroute(world, routes)
    world.will_produce("a", ORDER, NOTE)
    world.eager_receiver = True
    expected = [
        ("erp/1 a", ORDER.upper()),
        ("erp/2 copy of a", ORDER.upper()),
        ("wms/a", ORDER),
        ("rest/1 a", NOTE),
    ]
    return lambda: world.assert_each_arrived_once(expected)


def straight_on(world):
    """Neither the first file's outputs nor the second file are stored, as each is its route's only delivery."""
    routes = {
        "erp": route({"match": "a"}, "Upper"),
        "wms": route({"regex": "Order"}),
        "rest": route("otherwise", "Upper"),
    }
    reroute(world, routes, order="name")
    world.will_produce("a", ORDER)
    world.will_produce("b", NOTE)
    world.eager_receiver = True
    return lambda: world.assert_each_arrived_once(
        [("erp/a", ORDER.upper()), ("wms/a", ORDER), ("rest/b", NOTE.upper())]
    )


def streamed(world):
    reroute(world, {"erp": route({"match": "a"}), "rest": route("otherwise")})
    world.will_produce("a", ORDER, NOTE)
    world.eager_receiver = True
    return lambda: world.assert_each_arrived_once([("erp/a", ORDER), ("erp/a", NOTE)])


def set_by_route(world):
    routes = {"erp": route({"xpath": "/Order"}, "Upper"), "copy": route(), "rest": route("otherwise")}
    reroute(world, routes, source={"set": {"manifest": "*.lst", "steps_for_manifest": False}})
    world.will_produce("a", ORDER)
    world.will_produce("all.lst", b"a\n")
    world.eager_receiver = True
    expected = [
        ("erp/a", ORDER.upper()),
        ("erp/all.lst", b"a\n"),
        ("copy/a", ORDER),
        ("copy/all.lst", b"a\n"),
    ]
    return lambda: world.assert_each_arrived_once(expected)


def appended_by_route(world):
    reroute(
        world,
        {
            "sum": route(None, "Upper", name="all", if_exists="append"),
            "copy": route(None, if_exists="number"),
        },
    )
    world.will_produce("a", NOTE, ORDER)
    world.receiver_is_away = True

    def check():
        expected = {"sum/all": (NOTE + ORDER).upper(), "copy/a": NOTE, "copy/a_1": ORDER}
        assert (world.destination.files(), world.source.names()) == (expected, []), world.account()
        world.assert_tidy()

    return check
