import json

import jsonschema
import msgspec
import pytest

from smcbandit.wire.schemas import MESSAGES, schema_files
from tests.support.environment import ROOT

SCHEMAS = ROOT / "schemas"


def test_the_schemas_match_the_types():
    committed = {path.name: path.read_bytes() for path in SCHEMAS.glob("*.schema.json")}
    assert committed == schema_files(), "the schemas are stale: run `make schemas`"


@pytest.mark.parametrize("name", MESSAGES)
def test_each_example_fits_its_schema_and_its_type(name):
    text = (SCHEMAS / "examples" / f"{name}.json").read_text()
    schema = json.loads((SCHEMAS / f"{name}.schema.json").read_text())
    jsonschema.validate(json.loads(text), schema)
    again = msgspec.json.decode(msgspec.json.encode(msgspec.json.decode(text, type=MESSAGES[name])))
    assert again.items() >= json.loads(text).items()


def test_the_schema_refuses_an_impression_without_an_arm():
    schema = json.loads((SCHEMAS / "impression.schema.json").read_text())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"impression_id": "1", "campaign_id": "c"}, schema)
