import json

import pytest

from smcbandit.service.config.loading import load_settings
from smcbandit.wire.inputs import Input


@pytest.fixture
def decoder(tmp_path):
    def decoder(settings, source=Input.CLICKS):
        (tmp_path / "own.toml").write_text(f'format = "json"\n[{source}]\n{settings}')
        return load_settings(tmp_path / "own.toml", {}, {}).decoder(source)

    return decoder


@pytest.fixture
def decode(decoder):
    def decode(settings, record, source=Input.CLICKS):
        value = record if isinstance(record, bytes) else json.dumps(record).encode()
        return decoder(settings, source).decode(value)

    return decode
