"""Connection data and groups, as they are configured."""

import json

import pytest

from ferrybus.config.catalogue import installed_types
from ferrybus.config.schema import json_schema


def sending(data, **destination):
    source = {"type": "file", "path": "in", "after": "delete", "quiet_for": "0"}
    transfer = {"source": source, "destination": {"connection": "shop", "path": "out"} | destination}
    return json.dumps({"connections": {"shop": {"type": "file"} | data}, "transfers": {"t": transfer}})


def grouped(side, *, members=("a", "b"), destination=None, **transfer):
    transfer["source"] = {"type": "file", "path": "in", "after": "keep"}
    transfer["destination"] = {"type": "file", "path": "out"} | (destination or {})
    transfer[side] |= {"connection": "shops", "path": "{CP:/folder}"}
    connections = {name: {"type": "file", "data": {"folder": name}} for name in "ab"}
    connections |= {"twin": connections["a"], "bare": {"type": "file"}}
    return json.dumps(
        {"connections": connections, "groups": {"shops": members}, "transfers": {"t": transfer}}
    )


def delivered(project, text):
    project.write("ferrybus.yaml", text)
    project.write("in/a.txt")
    outcome = project.ferrybus("run", "t")
    assert outcome.code == 0, outcome.err
    return list(project.files("out"))


@pytest.mark.parametrize(
    ("xpath", "value"),
    [
        ("/id", "001"),
        ("//town", "Åbo"),
        ("/till[2]", "y"),
        ("concat(/id, '/', /place/town)", "001/Åbo"),
        ("count(/till)", "2"),
        ("/odd", "%Date% 5%"),
    ],
)
def test_yaml_data_is_read_by_xpath_and_stays_plain_text(project, xpath, value):
    data = {"id": "001", "place": {"town": "Åbo"}, "till": ["x", "y"], "odd": "%Date% 5%"}
    text = sending({"data": data}, path=f"out/{{CP:{xpath}}}", name="{CP:/odd}-*")
    assert delivered(project, text) == [f"{value}/%Date% 5%-a.txt"]


def test_xml_data_is_read_in_the_connections_own_settings_too(project):
    project.write("shop.xml", '<shop id="7">\r\n<town>\r\n Åbo </town></shop>'.encode("utf-16"))
    text = sending({"data_file": "shop.xml", "path": "out/{CP:/shop/@id}"}, path="{CP:/shop/town}")
    assert delivered(project, text) == ["7/Åbo/a.txt"]


@pytest.mark.parametrize(
    ("value", "pattern", "complaint"),
    [
        ("x", "out/{CP:/w}", "for 'shop', {CP:/w} finds nothing"),
        (["x", "y"], "out/{CP:/v}", "for 'shop', {CP:/v} finds 2 values"),
        ({"w": "x"}, "out/{CP:/v}", "holds others"),
        (" ", "{CP:/v}/out", "empty"),
        ("x", "out/{CP:/v[}", "is not XPath"),
        ("x", "out/{CP:/v", "{CP:xpath} works only"),
        ("../x", "out/{CP:/v}", "leads out"),
        (".", "out/.{CP:/v}", "leads out"),
        ("/x", "{CP:/v}", "leads out"),
        ("~", "{CP:/v}", "leads out"),
        ("..\\x", "out/{CP:/v}", "cannot stand here"),
        ("{ECP:key}", "out/{CP:/v}", "never expanded"),
    ],
)
def test_data_that_gives_no_one_safe_value_is_a_mistake(project, value, pattern, complaint):
    assert complaint in project.mistake(sending({"data": {"v": value}}, path=pattern))


@pytest.mark.parametrize(("key", "pattern"), [("match", "{CP:/v}*"), ("mask", "{CP:/v}.*")])
def test_data_in_a_pattern_matches_only_itself(project, key, pattern):
    source = {"connection": "shop", "path": "in", "after": "keep", "quiet_for": "0", key: pattern}
    config = json.loads(sending({"data": {"v": "[ab]%Day%"}}))
    config["transfers"]["t"]["source"] = source
    project.write("in/[ab]%Day%.txt")
    assert delivered(project, json.dumps(config)) == ["[ab]%Day%.txt"]


def test_data_in_a_secret_is_not_taken_for_a_reference(project):
    server = {"type": "ftp", "host": "127.0.0.1", "user": "a", "password": "{CP:/v}", "port": "{CP:/port}"}
    config = project.load(sending(server | {"data": {"v": "$${HOME}", "port": "2121"}}))
    settings = config.connections["shop"].settings
    assert (settings.password.reveal(), settings.port) == ("${HOME}", 2121)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (grouped("destination", members=["a", "bare"]), "nothing for 'bare'"),
        (grouped("destination", members=["a", "twin"]), "'a' and 'twin' would get their files in the same"),
        (grouped("destination", members=["a", "a"]), "listed twice"),
        (grouped("destination", members=["a", "twine"]), "Did you mean 'twin'?"),
        (grouped("destination", members=[]), "empty"),
        (grouped("source", members=["a", "twin"]), "'t@twin' and 't@a'"),
        (grouped("source", destination={"if_exists": "overwrite"}), "would overwrite each other"),
        (grouped("source", destination={"name": "%Sequence%"}), "%Sequence% for itself"),
        (grouped("source", duplicates="7d"), "another member"),
        (grouped("source", destination={"connection": "shops"}), "only one side"),
    ],
    ids=range(10),
)
def test_a_group_that_cannot_work_is_refused(project, text, complaint):
    assert complaint in project.mistake(text)


@pytest.mark.slow
def test_members_may_overwrite_their_own_files_and_the_schema_knows_groups(project):
    import jsonschema

    text = grouped("source", destination={"if_exists": "overwrite", "name": "%SourceConnection%-*"})
    assert [part.id for part in project.load(text).parts("t")] == ["t@a", "t@b"]
    jsonschema.validate(json.loads(text), json_schema(installed_types(project.folder)))
