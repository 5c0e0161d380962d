"""The OpenAPI document, from the types: `python -m smcbandit.server.openapi FILE` writes it."""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from smcbandit.server import intake
from smcbandit.server.choosing import CHOOSE
from smcbandit.server.ofrep import EVALUATE, EVALUATE_ALL
from smcbandit.server.operation import Contract
from smcbandit.server.served import DECISION
from smcbandit.wire.schemas import pretty

CONTRACTS = {
    "choose": CHOOSE,
    **{f"log{source.title()}": own for source, own in intake.CONTRACTS.items()},
    "getDecision": DECISION,
    "evaluateFlag": EVALUATE,
    "evaluateFlags": EVALUATE_ALL,
}
_KEY = {"name": "key", "in": "path", "required": True, "description": "The campaign's id."}
_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


def document() -> dict[str, Any]:
    kinds = [own.body for own in CONTRACTS.values()]
    kinds += [kind for own in CONTRACTS.values() for _, kind in own.replies.values()]
    schemas, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    contents = {
        kind: {"content": {"application/json": {"schema": schema}}} if kind else {}
        for kind, schema in zip(kinds, schemas, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "smcbandit", "version": version("smcbandit")},
        "security": [*({name: []} for name in _SCHEMES), {}],
        "paths": {
            own.path: {own.method.lower(): {"operationId": name, **_described(own, contents)}}
            for name, own in CONTRACTS.items()
        },
        "components": {"schemas": components, "securitySchemes": _SCHEMES},
    }


def _described(contract: Contract, contents: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    replies = {401: ("The token is missing or wrong.", None), **contract.replies}
    described: dict[str, Any] = {"summary": contract.summary}
    if "{key}" in contract.path:
        described["parameters"] = [_KEY | {"schema": {"type": "string"}}]
    if contract.body:
        described["requestBody"] = {"required": True, **contents[contract.body]}
        replies[413] = "The body is too large.", None
    described["responses"] = {
        str(status): {"description": meaning, **contents[kind]}
        for status, (meaning, kind) in replies.items()
    }
    return described


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pretty(document()))
