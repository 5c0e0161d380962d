"""The JavaScript module, in Node."""

import json
import os
import subprocess
from pathlib import Path

import msgspec
import numpy as np
import pytest

from smcbandit.server.served import ServedDecision
from smcbandit.wire.decisions import Decision, Encoding
from tests.serving import vectors
from tests.support.decisions import decision
from tests.support.environment import ROOT
from tests.support.stack import run, tool

MODULE = ROOT / "worker/smcbandit/server/static/smcbandit.mjs"
NAMES = ["a", "constructor", "__proto__", "10", "9", "\uff5e", "😀"]  # JavaScript's traps
VALUES = [None, "", "3", 3, 3.0, 2.5, True, "true", -1e300, 41, [], {}]


def node_test(tmp_path, groups, only="", module=MODULE):
    (file := tmp_path / "vectors.json").write_bytes(msgspec.json.encode(groups))
    script = Path(__file__).with_name("module.test.mjs")
    return subprocess.run(
        [*tool("node"), *[f"--test-name-pattern={only}"] * bool(only), script],
        env=os.environ | {"MODULE": module.as_uri(), "VECTORS": str(file)},
        capture_output=True,
        text=True,
    )


def committed():
    return json.loads(vectors.PATH.read_text())


def test_it_passes_the_vectors_and_its_own_tests(tmp_path):
    done = node_test(tmp_path, committed())
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("old", "new", "only", "message"),
    [
        ("] > scores[start + best]", "] < scores[start + best]", "vectors", "plain, case 1"),
        ("1 - Math.random()", "Math.exp(-Math.random())", "without a user", "arm "),
    ],
)
def test_a_planted_defect_is_caught(tmp_path, old, new, only, message):
    (module := tmp_path / "planted.mjs").write_text(MODULE.read_text().replace(old, new))
    done = node_test(tmp_path, committed(), only, module)
    assert (done.returncode, message in done.stdout) == (1, True)


def random_group(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    def some(names):
        return [name for name in rng.permutation(names).tolist() if rng.random() < 0.7]

    served = some(NAMES) or ["a"]
    arms = {name: {"state": pick(["paused", "idle", "waiting"])} for name in some(NAMES)}
    for name in served:
        arms[name] = {"floor": pick([0, 0.05]), "cap": pick([1, 1, 0.3]), "ctr": pick([0.1, 0.2])}
    features = [
        Encoding("constructor", "categorical", [1, 2, 3, 4], ["", "3", "2.5", "true"]),
        Encoding("age", "numeric", [5], centre=2.0, width=3.0),
        Encoding("hour", "hour_of_day", [6, 7, 8, 9]),
    ]
    made = decision(
        dict(zip(served, rng.dirichlet([0.2] * len(served)).tolist(), strict=True)),
        arms,
        rng.integers(3, size=(8, len(served), 10)) if seed % 3 else None,  # with many ties
        features=features,
        holdout_share=pick([0.0, 0.2]),
        timezone="America/St_Johns",
    )
    asked = [
        ({name: pick(VALUES) for name in some(["constructor", "age"])}, int(rng.integers(2e12)))
        for _ in range(10)
    ]
    cases = [vectors.answer(made, *each, pick([None, some(NAMES)]) or None) for each in asked]
    return {"name": f"seed {seed}", "decision": made, "cases": cases}


def test_from_served_decisions_it_agrees_with_the_python_client(tmp_path):
    groups = committed() + [random_group(seed) for seed in range(150)]
    for group in groups:
        whole = msgspec.convert(msgspec.to_builtins(group["decision"]), Decision)
        group["decision"] = ServedDecision.of(whole)
    done = node_test(tmp_path, groups, "vectors")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_node_program_uses_the_private_listener(serve):
    token = "0123456789abcdef"
    server = serve(decision({"a": 1.0}, {"a": {"payload": [1]}}), token=token)
    program = f"""
        import {{ Client }} from "{MODULE.as_uri()}";
        const client = new Client("{server.url}", {{ token: "{token}" }});
        const choice = await client.choose("c");
        client.logConversion("c", client.logImpression(choice), {{ value: choice.payload[0] }});
        for (let n = 0; n < 3000; n++) client.logImpression(await client.choose("c"));
        process.exitCode = (await client.flush()) ? 0 : 1;
    """
    run(*tool("node"), "--input-type=module", input=program)
    ids = {each["impression_id"] for each in server.sent("impressions")}
    [sold] = server.sent("conversions")
    assert (len(ids), sold["impression_id"] in ids, sold["value"]) == (3001, True, 1)
