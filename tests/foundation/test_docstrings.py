from pydantic import Field, create_model

from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import fields_of


def descriptions(model):
    in_schema = {
        key: each.get("description") for key, each in model.model_json_schema()["properties"].items()
    }
    assert in_schema == {key: field.description for key, field in fields_of(model).items()}
    return in_schema


def test_a_field_is_described_by_the_nearest_class_that_declares_it():
    class Base(Settings):
        kept: int
        """Inherited."""
        changed: int
        """Replaced."""

    class Own(Base):
        changed: int = 1
        """Two
        lines."""
        source: str = Field(alias="from")
        """Under its key."""
        explicit: str = Field(description="Goes first.")
        """Ignored."""
        bare: str

    assert descriptions(Own) == {
        "kept": "Inherited.",
        "changed": "Two\nlines.",
        "from": "Under its key.",
        "explicit": "Goes first.",
        "bare": None,
    }


def test_a_model_without_source_has_no_descriptions():
    assert descriptions(create_model("Made", __base__=Settings, size=(int, 1))) == {"size": None}
