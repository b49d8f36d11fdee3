"""A stand-in for Azure Service Bus, which the unmodified SDK talks to over AMQP. It is in npm/broker."""

import base64
import json
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ferrybus.endpoints.servicebus import ServiceBusEndpoint
from tests.support.servers import require_program, skip_or_fail

PROGRAM = Path(__file__).parent / "npm/broker"
KEY = "ZmVycnlidXMtdGVzdC1icm9rZXIta2V5="


@dataclass(frozen=True)
class Stored:
    body: bytes  # of the data sections
    properties: dict
    id: str | None
    session: str | None
    system: dict  # such as the subject, by AMQP's names
    encoded: str  # the sender's bytes, as Latin-1
    deliveries: int  # that ended in an abandon or an expired lock
    locked: bool
    reason: str | None  # of a dead letter

    @property
    def name(self):
        return self.properties.get("FileName")


def typed(amqp_type, value):
    """A property or value body of a given type, such as `typed("timestamp", 0)`."""
    return {"amqp": amqp_type, "value": _base64(value) if isinstance(value, bytes) else value}


def _base64(data):
    return base64.b64encode(data).decode()


class Broker:
    """Its calls work from any process, also on an unpickled copy.

    A subscription is read under the name `TOPIC/subscriptions/NAME`.
    """

    def __init__(self, folder):
        self.folder = Path(folder)

    def __enter__(self):
        node = require_program("node", "nodejs")
        if not (PROGRAM / "node_modules/rhea").is_dir():
            skip_or_fail("the test broker is not installed (npm ci in tests/support/npm/broker)")
        if not ServiceBusEndpoint.extra.is_installed:
            skip_or_fail("the extra 'servicebus' is not installed")
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "broker.log"
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                [node, PROGRAM / "main.js", KEY], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            )
        ports = self._process.stdout.readline().split()
        assert ports, log.read_text()
        self.port, self._control_port = map(int, ports)
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def __getstate__(self):
        return {key: value for key, value in vars(self).items() if key != "_process"}

    def connection_string(self, rights="all", key=KEY):
        """`rights` is all, send or listen."""
        return (
            f"Endpoint=sb://127.0.0.1:{self.port};SharedAccessKeyName={rights};SharedAccessKey={key};"
            "UseDevelopmentEmulator=true"
        )

    def settings(self, **more):
        """Of an endpoint, without `type`. Give `queue=`, or `topic=` and `subscription=`."""
        return {"connection_string": self.connection_string(), "wait": "100ms", **more}

    def create_queue(self, name, **options):
        self.create_topic(name, None, **options)

    def create_topic(
        self,
        name,
        subscriptions,
        *,
        lock_duration=60,
        duplicate_window=0,
        sessions=False,
        max_delivery_count=10,
        max_size=256 * 1024,
    ):
        """Times are in seconds. An entity of that name is replaced."""
        options = {
            "lock_duration": lock_duration,
            "duplicate_window": duplicate_window,
            "sessions": sessions,
            "max_delivery_count": max_delivery_count,
            "max_size": max_size,
        }
        self._call("create", name=name, subscriptions=subscriptions, options=options)

    def put(self, entity, body=None, *, name=None, properties=None, **fields):
        """`body` is bytes, or a list of data sections. Fields: id, session, those of `system`; value or sequence."""
        if body is not None:
            fields["data"] = [_base64(part) for part in ([body] if isinstance(body, bytes) else body)]
        fields["properties"] = (properties or {}) | ({} if name is None else {"FileName": name})
        self._call("put", name=entity, message=fields)

    def messages(self, entity):
        """All of them, locked ones too."""
        return self._stored("messages", entity)

    def take(self, entity):
        """Remove and return them all, as a consumer would."""
        return self._stored("take", entity)

    def dead_letters(self, entity):
        return self.messages(f"{entity}/$DeadLetterQueue")

    def sends(self, entity):
        """How many messages came, with those that were refused or dropped as repeats."""
        return self._call("sends", name=entity)

    def expire_locks(self, entity=None):
        """A lost connection frees its sessions, but not its plain messages. This counts a delivery."""
        self._call("expire_locks", name=entity)

    def go_deaf(self):
        """Keep connections open and accept new ones, but answer nothing until `drop_connections`."""
        self._call("go_deaf")

    def stall_links(self):
        """The receiving links that exist now get no more messages, though their connections answer."""
        self._call("stall_links")

    def drop_connections(self):
        self._call("drop_connections")

    def fail_next(self, operation, fault):
        """Operations: send, complete, abandon, dead_letter.

        The faults lose_request and lose_reply cut the connection, before or after the act. Any other is the
        AMQP condition to refuse with, such as `com.microsoft:server-busy`.
        """
        self._call("fail_next", operation=operation, fault=fault)

    def refused_logins(self):
        return self._call("refused_logins")

    def connections(self):
        return self._call("connections")

    def _stored(self, command, entity):
        found = self._call(command, name=entity)
        return [Stored(**item | {"body": base64.b64decode(item["body"])}) for item in found]

    def _call(self, command, **values):
        with socket.create_connection(("127.0.0.1", self._control_port), 30) as link:
            link.sendall(json.dumps({"command": command, **values}).encode() + b"\n")
            with link.makefile("rb") as lines:
                answer = json.loads(lines.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]
