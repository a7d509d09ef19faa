"""The shipped files, each checked by its own tool and against the others."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from dataflows.settings import load_settings
from grafana.pages import dashboards

ROOT = Path(__file__).parents[2]
PANEL_TYPES = {"stat": "Stat", "table": "Table", "timeseries": "TimeSeries"}
# Grafana's types hold enums where JSON has text, and leave each kind of query open.
TYPES = """
import type { Dashboard }
  from "./node_modules/@grafana/schema/dist/types/raw/dashboard/x/types.gen";
type Plain<T> = T extends string ? `${T}` : T extends (infer U)[] ? Plain<U>[]
  : T extends object ? { [K in keyof T]: Plain<T[K]> } : T;
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT} | options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_prometheus_rules_and_routes(tool):
    run(tool("promtool"), "check", "config", "prometheus/prometheus.yml", "prometheus/compose.yml")
    run(tool("promtool"), "test", "rules", "prometheus/rules.test.yml")
    route = [
        tool("amtool"),
        "config",
        "routes",
        "test",
        "--config.file=prometheus/alertmanager.yml",
    ]
    (group,) = yaml.safe_load((ROOT / "prometheus/rules.yml").read_text())["groups"]
    for rule in group["rules"]:
        severity = rule["labels"]["severity"]
        assert run(*route, f"severity={severity}").strip() == severity
        for path in ("prometheus/rules.test.yml", "docs/operations.md"):
            assert rule["alert"] in (ROOT / path).read_text()


def test_the_dashboards_are_the_generated_ones_and_explain_every_panel():
    shipped = {path.name: path.read_text() for path in (ROOT / "grafana/dashboards").iterdir()}
    assert shipped == dashboards(), "run: make dashboards"
    sources = yaml.safe_load((ROOT / "grafana/provisioning/datasources/oddwatch.yml").read_text())
    provided = [{key: source[key] for key in ("type", "uid")} for source in sources["datasources"]]
    for text in shipped.values():
        cells = []
        for panel in json.loads(text)["panels"]:
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["datasource"] in provided
            x, y, w, h = (panel["gridPos"][key] for key in "xywh")
            cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
        assert len(cells) == len(set(cells)) == 24 * (max(row for _, row in cells) + 1)


def test_the_dashboards_fit_grafanas_schema(tool, tmp_path):
    shutil.copy(Path(__file__).with_name("package.json"), tmp_path)
    run(tool("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund", cwd=tmp_path)
    lines = [TYPES]
    for kind, name in PANEL_TYPES.items():
        module = (
            f"@grafana/schema/dist/esm/raw/composable/{kind}/panelcfg/x/{name}PanelCfg_types.gen"
        )
        lines.append(f'import type * as {kind} from "{module}";')
    for number, text in enumerate(dashboards().values()):
        lines.append(f"const page{number}: Plain<Dashboard> = {text};")
        for panel in json.loads(text)["panels"]:
            name, kind = f"{number}_{panel['id']}", panel["type"]
            parts = {
                "Options": panel.get("options"),
                "FieldConfig": panel["fieldConfig"]["defaults"].get("custom"),
            }
            for part, given in parts.items():
                if given:
                    lines.append(f"const {part}{name}: Partial<Plain<{kind}.{part}>> =")
                    lines.append(f"{json.dumps(given)};")
    tsc = "node_modules/.bin/tsc --noEmit --skipLibCheck --module preserve check.ts"
    (tmp_path / "check.ts").write_text(source := "\n".join(lines))
    run(*tsc.split(), cwd=tmp_path)
    (tmp_path / "check.ts").write_text(
        source.replace('"bottom"', '"below"').replace("gridPos", "grid")
    )
    with pytest.raises(AssertionError, match=r"(?s)grid.*below"):
        run(*tsc.split(), cwd=tmp_path)


@pytest.fixture(scope="module")
def services(tool):
    return yaml.safe_load(run(tool("docker-compose"), "config"))["services"]


def mounts(service):
    """What is mounted at each path: a file or folder of this project, or None for a volume."""
    found = {}
    for mount in service.get("volumes", ()):
        # Version 1 of docker-compose prints the short form.
        source, target = (
            mount.split(":")[:2] if isinstance(mount, str) else (mount["source"], mount["target"])
        )
        found[target] = Path(source) if "/" in source else None
    return found


def wording(service):
    """All that a service is told, in its definition and in the files that it mounts."""
    sources = filter(None, mounts(service).values())
    files = [
        path for source in sources for path in [source, *source.rglob("*.yml")] if path.is_file()
    ]
    told = [service.get(key) for key in ("command", "entrypoint", "environment")]
    return json.dumps(told) + "".join(path.read_text() for path in files)


def test_every_path_that_a_service_is_told_of_is_mounted(services):
    for name, service in services.items():
        mounted = mounts(service)
        assert all(source.exists() for source in filter(None, mounted.values()))
        for path in re.findall(r"(?<![\w/.])/(?:etc|run|var)/[\w/.-]+", wording(service)):
            target = next((target for target in mounted if Path(path).is_relative_to(target)), None)
            if name != "simulator" or path.startswith("/etc"):  # it uses no state and no database
                assert target, f"{name} lacks {path}"
                assert (
                    not mounted[target]
                    or (mounted[target] / Path(path).relative_to(target)).exists()
                )


def test_addresses_ports_and_health_checks_agree(services):
    listening = {
        name: re.search(r'[:"](\d{4})\b', json.dumps(service["healthcheck"]["test"]))[1]
        for name, service in services.items()
        if "healthcheck" in service
    }
    assert listening.keys() == {
        name for name, s in services.items() if s.get("restart") == "unless-stopped"
    }
    assert listening["oddwatch"] == str(load_settings(ROOT / "stack/oddwatch.toml").metrics.port)
    for name, service in services.items():
        for host, port in re.findall(rf"\b({'|'.join(services)}):(\d{{4}})\b", wording(service)):
            assert listening[host] == port
        for port in service.get("ports", ()):
            mapping = (
                port if isinstance(port, str) else "{host_ip}:{published}:{target}".format(**port)
            )
            assert mapping.removesuffix("/tcp") == f"127.0.0.1:{listening[name]}:{listening[name]}"
        for other, wanted in service.get("depends_on", {}).items():
            ready = "service_healthy" if other in listening else "service_completed_successfully"
            assert wanted["condition"] == ready


def test_no_password_is_shipped_and_nothing_writable_is_published(services):
    assert not services["kafka"].get("ports")
    assert not services["postgres"].get("ports")
    for service in services.values():
        for name, value in service.get("environment", {}).items():
            assert "PASSWORD" not in name or (
                name.endswith("_FILE") and value.startswith("/run/passwords")
            )
    assert services["grafana"]["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_the_image_gets_all_it_installs_and_does_not_run_as_root():
    recipe, project = (
        (ROOT / "Dockerfile").read_text(),
        tomllib.loads((ROOT / "pyproject.toml").read_text()),
    )
    copied = {
        name for line in re.findall(r"^COPY (\w.*) \S+$", recipe, re.M) for name in line.split()
    }
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert copied >= {
        *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
        project["project"]["readme"],
    }
    assert re.findall(r"^USER (.*)", recipe, re.M) == ["10001"]
