import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from ferrybus.endpoints import SettingError
from ferrybus.endpoints.servicebus import ServiceBusEndpoint, ServiceBusSettings

HOST = "acme.servicebus.windows.net"
STRING = f"Endpoint=sb://{HOST}/;SharedAccessKeyName=app;SharedAccessKey=hunter2="
IDENTITY = {"type": "azure_cli"}


def checked(**values):
    try:
        endpoint = ServiceBusEndpoint(ServiceBusSettings.parse(values, Path()))
    except ValidationError as error:
        raise error.errors()[0]["ctx"]["error"] from None
    endpoint.check()
    endpoint.check_use("source")
    return endpoint


@pytest.mark.parametrize(
    "values",
    [
        {"connection_string": STRING, "topic": "Orders", "subscription": "erp"},
        {"connection_string": f"{STRING};EntityPath=orders", "subscription": "ERP"},
        {"connection_string": f"{STRING};EntityPath=orders/Subscriptions/erp;", "topic": "ORDERS"},
        {
            "connection_string": f' "{STRING.upper().replace(";", "; ")};entitypath=orders"\n',
            "subscription": "erp",
        },
        *(
            {"namespace": namespace, "credential": IDENTITY, "topic": "orders", "subscription": "erp"}
            for namespace in ("acme", HOST, f"https://{HOST}:443/", f"sb://{HOST}/")
        ),
    ],
)
def test_one_entity_has_one_address_however_it_is_written(values):
    assert checked(**values).address == f"sb://{HOST}/orders/subscriptions/erp"


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"queue": "q"}, "connection_string"),
        ({"connection_string": STRING}, "queue"),
        ({"connection_string": STRING, "topic": "t"}, "subscription"),
        ({"connection_string": STRING, "subscription": "s"}, "topic"),
        ({"connection_string": STRING, "queue": "q", "topic": "t"}, "topic"),
        ({"connection_string": STRING, "queue": "q", "namespace": HOST}, "namespace"),
        ({"connection_string": f"{STRING};EntityPath=other", "queue": "q"}, "queue"),
        ({"connection_string": "hunter2=", "queue": "q"}, "connection_string"),
        ({"connection_string": f"Endpoint=sb://{HOST}/;hunter2", "queue": "q"}, "connection_string"),
        ({"connection_string": STRING.replace(";", " "), "queue": "q"}, "connection_string"),
        ({"connection_string": f"EntityPath=q SharedAccessKey=hunter2;{STRING}"}, "connection_string"),
        ({"namespace": HOST, "queue": "q"}, "credential"),
        ({"credential": IDENTITY, "queue": "q"}, "namespace"),
    ],
)
def test_a_mistake_names_its_setting_and_never_shows_the_key(values, key):
    with pytest.raises(SettingError) as raised:
        checked(**values)
    assert raised.value.key == key
    assert "hunter2" not in str(raised.value)


def test_a_connection_string_needs_no_value_until_it_is_used(monkeypatch):
    monkeypatch.delenv("ORDERS_BUS", raising=False)
    endpoint = checked(connection_string="${ORDERS_BUS}", queue="q")
    assert endpoint.address == "sb://${ORDERS_BUS}/q"
    monkeypatch.setenv("ORDERS_BUS", STRING)
    assert endpoint.address == f"sb://{HOST}/q"
    assert endpoint.settings_for_recovery() == {"connection_string": "${ORDERS_BUS}", "queue": "q"}
    assert checked(connection_string=STRING, queue="q").settings_for_recovery() is None


def test_checking_does_not_load_the_sdk():
    program = f"""
import sys
from ferrybus.endpoints.servicebus import *
endpoint = ServiceBusEndpoint(ServiceBusSettings(namespace="acme", credential={IDENTITY}, queue="q"))
endpoint.check()
print(endpoint.address, "azure" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"sb://{HOST}/q False\n"
