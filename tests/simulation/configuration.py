"""One transfer's configuration: the choices, how they are drawn, and the file that they make."""

import json
from dataclasses import dataclass, field, fields, replace

from tests.simulation.clock import DAY

PLUGINS = "tests.simulation.plugins"
DUPLICATES_PERIOD = 7 * DAY
APPROVERS = 2
FETCHER = "acks"
_TO_APPROVE = {"": "", "all": "0123456789", "some": "02468"}  # by the last digit, as with routes
# Each route is named after its volume. Its condition is on the last digit of the number in a file's records.
LAYOUTS = {
    "two copies": {"bank": None, "shop": None},
    "three copies": {"bank": None, "shop": None, "depot": None},
    "by content": {"bank": "012345", "shop": "4567", "depot": "otherwise"},
    "either": {"bank": "13579", "shop": "otherwise"},
    "either, and a copy": {"bank": "012", "shop": "otherwise", "depot": None},
}
WINDOWS = [
    {"between": "22:00-06:00", "timezone": "UTC"},
    {"between": "10:00-12:00", "timezone": "UTC"},
    {"weekdays": "sun", "timezone": "UTC"},
]
_KEY = {
    "type": "extract",
    "values": {"text": {"regex": r"main (\d{4})", "if_several": "first", "default": "none"}},
}
_REPLY = {
    "from": FETCHER,
    "key": "text",
    "accepted_if": {"value": {"code": "ACCP"}},
    "refused_if": {"value": {"code": "RJCT"}},
    "pending_if": {"value": {"code": "PDNG"}},
    "order_by": "number",
    "within": "2h",
    "remember": "3000d",
}
_FETCHING = {
    "source": {"type": "file", "path": "acks", "after": "delete", "quiet_for": 0},
    "steps": [
        {"type": "split", "format": "lines", "records": 1},
        {
            "type": "extract",
            "values": {name: {"regex": rf"{name}=(\w+)"} for name in ("text", "code", "number")},
        },
    ],
    "destination": {"type": "file", "path": "answers", "name": "%Guid%"},
}


def choice(default, *others, chance=0.2):
    """The default is the plainest value, which shrinking goes back to. `chance` is that of any other."""
    return field(default=default, metadata={"others": others, "chance": chance})


@dataclass(frozen=True, repr=False)
class Configuration:
    source: str = choice("local", "server", "server", "copying server", chance=0.4)
    destination: str = choice("local", "server", chance=0.3)
    group: str = choice("", "source", "destination")
    at_mount_point: bool = choice(False, True)  # the folders are the volumes' own, and none within them
    state_on_volume: bool = choice(False, True, chance=0.4)
    dated_source: bool = choice(False, True)
    subfolders: bool = choice(False, True, chance=0.3)
    exclude: bool = choice(False, True, chance=0.05)
    quiet_for: str = choice("", "0", "1s", chance=0.3)
    marker: str = choice("", "*.done", "READY", chance=0.3)
    bundle: str = choice("", "batch", "set by manifest", "set by marker", chance=0.25)
    claim_first: bool = choice(False, True, chance=0.15)
    spool: bool = choice(False, True, chance=0.05)
    after: str = choice(
        "delete", "keep", "keep", "archive", "inner archive", "linked archive", "rename", chance=0.6
    )
    step: str = choice("", "gzip", "zip", "backup", "twin", "inspect", "inspect and reject", chance=0.35)
    if_exists: str = choice("number", "error", "overwrite", "skip", "append", "append", chance=0.5)
    name: str = choice("*", "%Sequence%_*", "%Guid%_*")
    dated_destination: bool = choice(False, True, chance=0.1)
    keep_modified: bool = choice(False, True)
    temp: str = choice("", "temp_path", "no witness", chance=0.15)
    not_after: str = choice("", "15:30", "15:30", "2d")
    duplicates: bool = choice(False, True)
    pace: str = choice("", "parallel: 1", "order: name", "on_error: stop", chance=0.3)
    retain: bool = choice(False, True, chance=0.1)
    routes: str = choice("", *LAYOUTS, chance=0.3)
    step_is_in: str = choice("transfer", "each route", "one route", chance=0.6)
    shop_route: str = choice("shop", "store", chance=0)  # its name
    routes_reversed: bool = choice(False, True, chance=0)
    approval: str = choice("", "all", "some", chance=0.25)
    replies: bool = choice(False, True, chance=0.25)  # from the bank
    closed: str = choice("", "bank", "bank", "north", chance=0.25)  # which connection has WINDOWS
    log: str = choice("sqlite", "postgresql", chance=0)  # an option of the command chooses it

    def __repr__(self):
        return f"Configuration({', '.join(f'{name}={value!r}' for name, value in self.choices().items())})"

    def choices(self):
        """Those that are not the default."""
        return {
            each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default
        }

    @classmethod
    def draw(cls, random):
        drawn = {
            each.name: random.choice(each.metadata["others"])
            for each in fields(cls)
            if random.random() < each.metadata["chance"]
        }
        return cls(**drawn).consistent()

    def consistent(self):
        """Without the combinations that `check` refuses, or that no receiver could read."""
        changes = {}
        if self.bundle:
            changes |= {"claim_first": False, "spool": False}
        if self.bundle == "set by marker":
            changes |= {"marker": "READY"}
        if self.bundle == "set by manifest":
            changes |= {"marker": ""}
        if self.bundle == "batch" and self.step not in ("gzip", "backup"):
            changes |= {"step": ""}
        if self.after == "keep":
            changes |= {"claim_first": False}
        if self.if_exists == "append" and (self.step in ("gzip", "zip") or self.bundle == "batch"):
            changes |= {"if_exists": "number"}
        if self.group == "source":
            changes |= {"duplicates": False, "name": "%Guid%_*" if self.if_exists == "overwrite" else "*"}
        if self.at_mount_point and self.after in ("archive", "linked archive"):
            changes |= {"after": "inner archive"}
        if self.bundle and any(LAYOUTS.get(self.routes, {}).values()):
            changes |= {"routes": "three copies" if "depot" in LAYOUTS[self.routes] else "two copies"}
        if self.bundle == "batch" or (self.group == "destination" and not self.routes):
            changes |= {"replies": False}
        if not self.routes:
            changes |= {"step_is_in": "transfer", "shop_route": "shop", "routes_reversed": False}
        elif (self.step_is_in, self.step[:7]) in [
            ("transfer", "gzip"),
            ("transfer", "zip"),
            ("one route", "inspect"),
        ]:
            changes |= {"step_is_in": "each route"}
        return replace(self, **changes)

    @property
    def sources(self):
        return ["north", "south"] if self.group == "source" else ["north"]

    @property
    def destinations(self):
        """The volumes of every route that an edit may add, too."""
        if self.routes:
            return ["bank", *self._volumes_of("shop"), "depot"]
        return ["bank", "shop"] if self.group == "destination" else ["bank"]

    @property
    def members(self):
        """Of the group."""
        if self.group == "source":
            return self.sources
        return self._volumes_of("shop") if self.routes else self.destinations

    def volumes_for(self, text):
        """Where the file with that number is to go."""
        if not self.routes:
            return frozenset(self.destinations)
        layout = LAYOUTS[self.routes]
        fitting = [route for route, when in layout.items() if when and str(text % 10) in when]
        chosen = fitting + [
            route for route, when in layout.items() if not when or (when == "otherwise" and not fitting)
        ]
        return frozenset(volume for route in chosen for volume in self._volumes_of(route))

    def needs_approval(self, text):
        return str(text % 10) in _TO_APPROVE[self.approval]

    def outputs_at(self, volume):
        has_step = self.step_is_in != "one route" or volume in self._volumes_of("shop")
        return ["main", "twin"] if self.step == "twin" and has_step else ["main"]

    def _volumes_of(self, route):
        return ["shop", "kiosk"] if route == "shop" and self.group == "destination" else [route]

    @property
    def inbox(self):
        """The source's folder within its volume, without the date."""
        return "." if self.at_mount_point else "in"

    @property
    def outbox(self):
        return "." if self.at_mount_point else "out"

    def as_yaml(self, name, transfer_id):
        """As JSON, which is YAML too."""
        transfer = {
            "id": transfer_id,
            "source": self._source(),
            "reply": self.replies and not self.routes and _REPLY,
            "steps": [_KEY] * self.replies
            + self._approve()
            + ((self.step_is_in == "transfer" and self._steps()) or []),
            "destination": not self.routes
            and self._destination("all" if self.group == "destination" else "bank"),
            "routes": self.routes and self._routes(),
            "not_after": self.not_after,
            "duplicates": self.duplicates and f"{DUPLICATES_PERIOD}s",
            "retain": self.retain and "3d",
        } | dict([self.pace.split(": ")] if self.pace else [])
        connections = {each: _connection(self.source, each) for each in self.sources}
        connections |= {each: _connection(self.destination, each) for each in self.destinations}
        if self.closed:
            connections[self.closed]["closed"] = WINDOWS
        whole = {
            "state": self.state_on_volume and "mnt/state/ferrybus",
            "log": self.log == "postgresql" and "${SIMULATED_LOG}",
            "connections": connections,
            "groups": self.group and {"all": self.members},
            "transfers": {name: _given(transfer)} | ({FETCHER: _FETCHING} if self.replies else {}),
            "housekeeping": "archive" in self.after and {"archives": {"keep": "5d"}},
        }
        return json.dumps(_given(whole))

    def _source(self):
        after = {
            "archive": {"move_to": "archive/%Date%"},
            "inner archive": {"move_to": f"{self.inbox}/sent"},
            "linked archive": {"move_to": "link/sent"},  # the world links it to the source's folder
            "rename": {"rename_to": "%SourceFileName%.sent"},
        }
        sets = {"set by manifest": {"manifest": "*.lst"}, "set by marker": {"by": "marker"}}
        source = {
            "connection": "all" if self.group == "source" else "north",
            "path": self.inbox + ("/%Date%" if self.dated_source else ""),
            "match": ["*.csv", "!payroll*"] if self.exclude else "*.csv",
            "subfolders": self.subfolders,
            "quiet_for": self.quiet_for,
            "marker": self.marker,
            "set": sets.get(self.bundle),
            "batch": self.bundle == "batch"
            and {"name": "%Guid%.zip", "max_files": 3} | ({"after_step": 1} if self.approval else {}),
            "claim_first": self.claim_first,
            "spool": self.spool,
            "after": after.get(self.after, self.after),
            "reject_to": self.step == "inspect and reject" and "rejected",
        }
        return _given(source)

    def _approve(self):
        when = {"when": {"regex": rf"[{_TO_APPROVE['some']}]\.\d$"}} if self.approval == "some" else {}
        return [{"type": "approve", "approvers": APPROVERS} | when] if self.approval else []

    def _steps(self):
        inspect = {"type": f"{PLUGINS}:Inspect"}
        special = {
            "backup": {"type": "backup", "path": "copies", "purge_after": "3d"},
            "twin": {"type": f"{PLUGINS}:Twin"},
            "inspect": inspect,
            "inspect and reject": inspect,
        }
        return self.step and [special.get(self.step, {"type": self.step})]

    def _routes(self):
        routes = {}
        for name, when in list(LAYOUTS[self.routes].items())[:: -1 if self.routes_reversed else 1]:
            has_step = self.step_is_in == "each route" or (self.step_is_in, name) == ("one route", "shop")
            route = {
                "when": {"regex": rf"[{when}]\.\d$"} if when and when.isdigit() else when,
                "steps": has_step and self._steps(),
                "reply": self.replies and name == "bank" and _REPLY,
                "destination": self._destination("all" if len(self._volumes_of(name)) > 1 else name),
            }
            routes[self.shop_route if name == "shop" else name] = _given(route)
        return routes

    def _destination(self, connection):
        destination = {
            "connection": connection,
            "path": self.outbox + ("/%Date%" if self.dated_destination else ""),
            "if_exists": self.if_exists,
            "temp_path": self.temp == "temp_path" and ".staging",
            "witness": self.temp == "no witness" and "false",
        }
        if self.if_exists == "append":
            return _given(destination | {"name": "all.csv", "flatten": True})
        return _given(destination | {"name": self.name, "keep_modified": self.keep_modified})


def _connection(kind, volume):
    if kind == "local":
        return {"type": "file", "path": f"mnt/{volume}"}
    server = {"type": f"{PLUGINS}:Server", "volume": volume, "path": f"/{volume}"}
    return server | {"rename_sets_time": kind == "copying server"}


def _given(settings):
    return {key: value for key, value in settings.items() if value}
