"""compose.sh and `docker compose config`, on a copy of deploy/. No container is started."""

import configparser
import json
import os
import re
import shutil
import stat
from pathlib import Path

import pytest
import yaml
from rig import DEPLOY, DRAIN_SECONDS, Gemmserve, run

# Compose itself answers `config`. What would need an engine is only recorded.
DOCKER = """#!/bin/sh
shift
case "$*" in
  *" config "*) exec docker-compose "$@" ;;
  *" port "*) for port; do :; done; echo "127.0.0.1:$port" ;;
  *) printf '%s\\n' "$@" >"$0.called" ;;
esac
"""


@pytest.fixture
def stack(tmp_path):
    return Path(shutil.copytree(DEPLOY, tmp_path / "my clöne/deploy", ignore=shutil.ignore_patterns("secrets")))


@pytest.fixture
def compose(stack, tmp_path):
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    here = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    return lambda *arguments, **env: run(stack / "compose.sh", *arguments, env=here | env)


@pytest.fixture
def config(compose):
    return lambda *flags, **env: json.loads(compose(*flags, "config", "--format", "json", **env))


def mounted(project, service):
    """The host's file at each path in the container."""
    service = project["services"][service]
    files = {volume["target"]: Path(volume["source"]) for volume in service["volumes"] if volume["type"] == "bind"}
    return files | {s["target"]: Path(project["secrets"][s["source"]]["file"]) for s in service.get("secrets", [])}


def test_it_reserves_one_gpu_unless_told_cpu(config):
    gpu = config(GEMMSERVE_GPU="3")["services"]["gemmserve"]
    (device,) = gpu["deploy"]["resources"]["reservations"]["devices"]
    assert (device["driver"], device["capabilities"], device["device_ids"]) == ("nvidia", ["gpu"], ["3"])
    assert "GEMMSERVE_DEVICE" not in gpu["environment"]

    del gpu["deploy"]
    gpu["environment"]["GEMMSERVE_DEVICE"] = "cpu"
    assert config("--cpu")["services"]["gemmserve"] == gpu


@pytest.mark.parametrize("flags", [(), ("--cpu",)])
def test_services_are_confined_and_on_loopback(config, flags):
    project = config(*flags)
    assert set(project["services"]) == {"gemmserve", "prometheus", "grafana"}
    for name, service in project["services"].items():
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        assert service["read_only"]
        assert service["cap_drop"] == ["ALL"]
        # Docker would make a directory of a source that is missing.
        assert all(file.is_file() for file in mounted(project, name).values())
    server = project["services"]["gemmserve"]
    assert int(server["stop_grace_period"].removesuffix("s")) > DRAIN_SECONDS
    assert Path(server["build"]["context"], server["build"]["dockerfile"]).is_file()


def test_one_command_draws_the_secrets_once_and_starts_the_stack(compose, stack, tmp_path):
    def secrets():
        return {file.name: file.read_text().strip() for file in (stack / "secrets").iterdir()}

    printed = compose()
    assert (tmp_path / "docker.called").read_text().splitlines()[2:] == ["up", "--detach", "--wait"]
    assert "http://127.0.0.1:3000" in printed
    first = secrets()
    assert len(set(first.values())) == 3
    assert all(re.fullmatch("[0-9a-f]{48}", text) for text in first.values())
    assert not any(text in printed for text in first.values())
    assert stat.S_IMODE((stack / "secrets").stat().st_mode) == 0o700

    (stack / "secrets/token").write_text("")
    compose()
    second = secrets()
    assert second.pop("token") not in ("", first.pop("token"))
    assert second == first


def test_the_server_takes_the_tokens(config, stack, tmp_path):
    project = config("--cpu")
    files = mounted(project, "gemmserve")
    env = {
        name: str(files.get(value, value)) for name, value in project["services"]["gemmserve"]["environment"].items()
    }
    with Gemmserve(tmp_path / "server", env) as server:
        bench = ("bench", "-n", 8, "-k", 8, "--seconds", 0.1)
        assert "needs a token" in server.ctl("ls").stderr
        assert server.ctl("--token-file", stack / "secrets/token", "ls").returncode == 0
        assert "needs the admin token" in server.ctl("--token-file", stack / "secrets/token", *bench).stderr
        assert server.ctl("--token-file", stack / "secrets/admin-token", *bench).returncode == 0


def test_prometheus_and_grafana_find_what_their_files_name(config, tmp_path):
    project = config()
    for target, source in mounted(project, "prometheus").items():
        shutil.copy(source, tmp_path / Path(target).name)
    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")
    prometheus = yaml.safe_load((tmp_path / "prometheus.yml").read_text())

    files = mounted(project, "grafana")
    ini = configparser.ConfigParser()
    ini.read(files["/etc/grafana/grafana.ini"])
    assert files[re.fullmatch(r"\$__file\{(.*)\}", ini["security"]["admin_password"])[1]].name == "grafana-password"
    home = ini["dashboards"]["default_home_dashboard_path"]
    assert json.loads(files[home].read_text())["uid"] == "gemmserve"

    def provisioned(kind):
        return yaml.safe_load(files[f"/etc/grafana/provisioning/{kind}/gemmserve.yaml"].read_text())

    assert provisioned("dashboards")["providers"][0]["options"]["path"] == os.path.dirname(home)
    (source,) = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://prometheus:{project['services']['prometheus']['ports'][0]['target']}"
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]
