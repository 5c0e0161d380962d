"""The deployment's files, by their own tools and against each other."""

import re

import pytest
import yaml
from click.testing import CliRunner

import dashboard
from smcbandit.cli.main import main
from smcbandit.service.config.loading import load_settings
from smcbandit.service.metrics.router import RouterCollector
from smcbandit.service.routing.router import RouterReport
from tests.support.environment import ROOT
from tests.support.stack import compose_model, dockerfile_stages, run, tool

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
(GROUP,) = yaml.safe_load(ALERTS.read_text())["groups"]


def test_the_dashboard_is_the_one_that_its_code_makes():
    assert dashboard.OUTPUT.read_text() == dashboard.render(), "run `make dashboard`"


def test_promtool_accepts_the_configuration_and_passes_the_alerts_cases():
    run(*tool("promtool"), "check", "config", ALERTS.with_name("prometheus.yml"))
    run(*tool("promtool"), "test", "rules", ALERTS.with_name("alerts.test.yml"))


@pytest.mark.parametrize("rule", GROUP["rules"], ids=lambda rule: rule["alert"])
def test_each_alert_has_a_runbook_entry_and_is_seen_both_quiet_and_firing(rule):
    name = rule["alert"]
    assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
    assert f"\n## {name}\n" in (ROOT / "docs/runbook.md").read_text()
    cases = yaml.safe_load(ALERTS.with_name("alerts.test.yml").read_text())["tests"]
    checks = [each for case in cases for each in case["alert_rule_test"]]
    assert {"exp_alerts" in each for each in checks if each["alertname"] == name} == {True, False}


def test_the_routers_alerts_read_its_metrics():
    collector = RouterCollector(
        lambda: RouterReport(
            0, routed={"clicks": 0}, lag={("clicks", 0): 1}, unreadable={"clicks": 0}
        )
    )
    exported = {sample.name for family in collector.collect() for sample in family.samples}
    assert set() < set(re.findall(r"smcbandit_router\w+", ALERTS.read_text())) <= exported


def test_compose_pins_its_images_and_keeps_to_loopback():
    services = compose_model()["services"]
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name
        assert "healthcheck" in service or name in ("topics", "demo")
        assert not any("PASSWORD" in variable for variable in service.get("environment", {}))
        mounted = [each["source"] for each in service.get("volumes", []) if each["type"] == "bind"]
        assert all((ROOT / source).exists() for source in mounted)


def test_grafana_is_pointed_at_the_files_that_are_mounted():
    grafana = compose_model()["services"]["grafana"]
    mounts = {each["target"]: ROOT / each["source"] for each in grafana["volumes"]}
    provisioning = mounts["/etc/grafana/provisioning/dashboards"]
    (provider,) = yaml.safe_load((provisioning / "smcbandit.yml").read_text())["providers"]
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home == f"{provider['options']['path']}/{dashboard.OUTPUT.name}"
    assert mounts[provider["options"]["path"]] == dashboard.OUTPUT.parent


def test_the_image_may_copy_only_what_the_build_context_lets_in():
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    copied = [text.split()[:-1] for said, text in dockerfile_stages()[0] if said == "COPY"]
    assert sorted(name for names in copied for name in names) == sorted(allowed)


def kustomize(folder, is_wanted=lambda name: "server" not in name):
    objects = yaml.safe_load_all(run(*tool("kubectl"), "kustomize", folder))
    return {each["kind"]: each for each in objects if is_wanted(each["metadata"]["name"])}


def settings_of(objects, tmp_path):
    """As the pod would load them."""
    pod, image = objects["StatefulSet"]["spec"]["template"]["spec"], dict(dockerfile_stages()[1])
    (container,) = pod["containers"]
    environment = dict(word.split("=") for word in image["ENV"].split())
    environment |= {each["name"]: each["value"] for each in container["env"]}
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    ((name, text),) = objects["ConfigMap"]["data"].items()
    assert environment["SMCBANDIT_CONFIG"] == f"{mounts['settings']}/{name}"
    (tmp_path / "mounted.toml").write_text(text)
    return load_settings(tmp_path / "mounted.toml", environment, {}), mounts


def test_the_kustomize_base_fits_the_image_and_the_command_line(tmp_path):
    objects = kustomize(ROOT / "deploy/kubernetes")
    assert objects.keys() == {"StatefulSet", "Service", "ConfigMap", "PodDisruptionBudget"}
    settings, mounts = settings_of(objects, tmp_path)
    pod = objects["StatefulSet"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert settings.state_dir == mounts["state"]
    assert settings.listen == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    assert dict(dockerfile_stages()[1])["USER"].startswith(
        f"{pod['securityContext']['runAsUser']}:"
    )
    assert CliRunner().invoke(main, [*container["args"], "--help"]).exit_code == 0


def test_the_documented_overlay_builds(tmp_path):
    text, overlay = (ROOT / "docs/deployment.md").read_text(), tmp_path / "deploy/production"
    overlay.mkdir(parents=True)
    (tmp_path / "deploy/kubernetes").symlink_to(ROOT / "deploy/kubernetes")
    for name, content in re.findall(
        r"```\w+\n# deploy/production/(\S+)\n(.*?)```", text, re.DOTALL
    ):
        (overlay / name).write_text(content)
    objects = kustomize(overlay)
    settings, mounts = settings_of(objects, tmp_path)
    assert settings.security.password_file.startswith(mounts["kafka"])
    assert objects["StatefulSet"]["spec"]["replicas"] == 3

    template = kustomize(overlay, lambda name: "server" in name)["Deployment"]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert template["spec"]["volumes"][0]["configMap"] == {
        "name": objects["ConfigMap"]["metadata"]["name"]
    }
    assert container["image"].startswith("registry.example.com/")
    assert container["args"][-1] == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    assert CliRunner().invoke(main, [*container["args"], "--help"]).exit_code == 0
    variables = dict.fromkeys((each["name"] for each in container["env"]), "json")
    assert load_settings(None, variables, {}).server.token
    assert objects["Service"]["spec"]["selector"] != template["metadata"]["labels"]
    grace_ms = 1000 * template["spec"]["terminationGracePeriodSeconds"]
    assert grace_ms > 10_000 + settings.server.flush_timeout
