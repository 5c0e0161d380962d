"""The dashboard's queries, filled in as Grafana would, on Prometheus's own engine."""

import json
import re
import subprocess

import pytest

import dashboard
import smoke
from tests.support.stack import tool

TEMPLATES = [template for _, template in smoke.templates(json.loads(dashboard.render()))]
AWKWARD = ['the "big" sale', "mother's day", "c:\\new\\", "\\\"'a.*|{b},"]


def all_have_data(templates, name, folder):
    """For a job and a campaign that both have that `name`."""
    labels = f"job={json.dumps(name)}, campaign={json.dumps(name)}"
    series = [
        {
            "series": f'{metric}{{{labels}, input="{kind}s", reason="late_{kind}"}}',
            "values": "1+1x20",
        }
        for metric in sorted(set(re.findall(r"smcbandit_\w+", " ".join(templates))))
        for kind in ("click", "conversion")
    ]
    variables = {"job": name, "campaign": name, "__rate_interval": "5m"}
    checks = [
        {
            "expr": f"count({smoke.interpolate(template, variables)}) > bool 0",
            "eval_time": "20m",
            "exp_samples": [{"labels": "{}", "value": 1}],
        }
        for template in templates
    ]
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (folder / "case.yml").write_text(json.dumps({"tests": [case]}))
    command = [*tool("promtool"), "test", "rules", folder / "case.yml"]
    return subprocess.run(command).returncode == 0


@pytest.mark.parametrize("name", AWKWARD)
def test_every_query_finds_a_job_and_a_campaign_with_an_awkward_name(name, tmp_path):
    assert len(TEMPLATES) > 15
    assert all_have_data(TEMPLATES, name, tmp_path)


def test_a_query_that_leaves_the_escaping_to_grafana_is_caught(tmp_path):
    quoted = [re.sub(r"`\$\{(\w+):raw\}`", r'"$\1"', template) for template in TEMPLATES]
    assert all_have_data(quoted, "demo", tmp_path)
    assert not all_have_data(quoted, AWKWARD[0], tmp_path)
    assert not all_have_data(quoted, AWKWARD[1], tmp_path)
