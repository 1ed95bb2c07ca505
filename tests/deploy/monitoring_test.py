"""The dashboard, the alerts and the autoscaler's query, on a real Prometheus that scrapes loaded servers."""

import contextlib
import json
import math
import re
import sys
import time
import urllib.parse
import urllib.request

import pytest
import yaml
from rig import DEPLOY, MONITORING, RULES, Daemon, Gemmserve, free_ports, run

DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
M, N, K = 8, 512, 256


class Prometheus(Daemon):
    """With Compose's configuration, but scraping `targets` five times a second under the labels of Kubernetes."""

    def __init__(self, directory, targets):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())
        config["global"] = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
        config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [
            {"targets": [address], "labels": {"namespace": "test", "pod": pod}} for pod, address in targets.items()
        ]
        (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        self.now = None
        super().__init__(
            directory / "prometheus.log",
            "prometheus",
            f"--config.file={directory}/prometheus.yaml",
            f"--storage.tsdb.path={directory}/data",
            f"--web.listen-address={self.address}",
        )

    def get(self, path, **parameters):
        with urllib.request.urlopen(f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}") as r:
            return json.load(r)["data"]

    def query(self, expression, instance=".*"):
        """(labels, value) of each series, with the variables filled in as Grafana would."""
        for name, value in {"$job": "gemmserve", "$instance": instance, "$__rate_interval": "10m"}.items():
            expression = expression.replace(name, value)
        found = self.get("query", query=expression, time=self.now or time.time())["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def await_scrapes(self):
        began = time.time()
        self.until(lambda: len(self.query(f"timestamp(gemmserve_build_info) > {began}")) == 3)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("servers")
    token = directory / "token"
    token.write_text("a-token-for-these-tests-only")
    env = {"GEMMSERVE_TOKEN_FILE": str(token), "GEMMSERVE_WEIGHTS_MIB": "2", "GEMMSERVE_STAGING_MIB": "64"}
    with contextlib.ExitStack() as stack:
        yield token, {pod: stack.enter_context(Gemmserve(directory / pod, env)) for pod in ("one", "two", "idle")}


@pytest.fixture(scope="module")
def prometheus(servers, tmp_path_factory):
    token, pods = servers
    targets = {pod: server.metrics for pod, server in pods.items()}
    with Prometheus(tmp_path_factory.mktemp("prometheus"), targets) as prometheus:
        prometheus.await_scrapes()
        # One has a weight that stays in its cache, and two has more than fit.
        for pod, weights in {"one": 1, "two": 12}.items():
            load = ("bench", "-m", M, "-n", N, "-k", K, "--dtype", "f32", "--weights", weights, "--seconds", 1)
            result = pods[pod].ctl("--token-file", token, *load, "--in-flight", 16)
            assert result.returncode == 0, result.stderr
        assert pods["two"].ctl("--token-file", token, "rm", "absent").returncode == 1
        assert pods["two"].ctl("ls").returncode == 1
        prometheus.await_scrapes()
        # A slow machine must not move the load out of the window before the last test has looked.
        prometheus.now = time.time()
        yield prometheus


def values(prometheus, title, index=0, **variables):
    return [value for _, value in prometheus.query(PANELS[title]["targets"][index]["expr"], **variables)]


def test_the_json_is_what_the_sdk_builds():
    built = json.loads(run(sys.executable, DEPLOY / "grafana/dashboard.py"))
    assert built == DASHBOARD, "run tools/deploy_check.sh --fix"


def test_panels_are_explained_and_fill_the_grid_without_overlap():
    cells = []
    for panel in DASHBOARD["panels"]:
        box = panel["gridPos"]
        cells += [(box["x"] + x, box["y"] + y) for x in range(box["w"]) for y in range(box["h"])]
        assert panel["type"] == "row" or (panel["description"] and panel["fieldConfig"]["defaults"]["unit"])
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
    assert len(PANELS) == sum(panel["type"] != "row" for panel in DASHBOARD["panels"])


@pytest.mark.parametrize("title", PANELS)
def test_every_query_has_data(prometheus, title):
    assert PANELS[title]["targets"]
    for target in PANELS[title]["targets"]:
        assert target["datasource"]["uid"] == "${datasource}"
        for selector in re.findall(r"\{.*?\}", target["expr"]):
            assert 'job=~"$job",instance=~"$instance"' in selector
        found = prometheus.query(target["expr"])
        assert any(math.isfinite(value) for _, value in found), target["expr"]
        wanted = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
        assert len({tuple(labels[name] for name in wanted) for labels, _ in found}) == len(found)


def test_the_variables_find_every_replica(prometheus, servers):
    found = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found[variable["name"]] = {labels[label] for labels, _ in prometheus.query(selector)}
    assert found == {"job": {"gemmserve"}, "instance": {server.metrics for server in servers[1].values()}}


def test_panels_show_the_load_that_was_sent(prometheus, servers):
    one, two = ({"instance": servers[1][pod].metrics} for pod in ("one", "two"))
    (requests,) = values(prometheus, "Requests", **one)
    # The upload and the deletion are requests too.
    assert values(prometheus, "Arithmetic", **one) == pytest.approx([2 * M * N * K * requests], rel=0.1)
    assert sorted(values(prometheus, "PCIe", **one)) == pytest.approx([4 * M * side * requests for side in (K, N)], 0.1)
    (in_batch,) = values(prometheus, "Requests in a batch", **one)
    assert 1 <= in_batch <= 16
    assert values(prometheus, "Rows in a batch", **one) == pytest.approx([M * in_batch], rel=0.1)
    assert 0 < values(prometheus, "Busiest device")[0] <= 1
    assert values(prometheus, "Replicas up") == [3]
    assert values(prometheus, "Refused or failed", **one) == [0]
    assert values(prometheus, "Weight loads and evictions", 1, **one) == [0]
    assert values(prometheus, "Weight loads and evictions", 1, **two)[0] > 0
    assert values(prometheus, "Weight cache misses", **one) < values(prometheus, "Weight cache misses", **two)


def test_an_idle_replica_shows_no_nan_at_the_top(prometheus, servers):
    for title in (title for title, panel in PANELS.items() if panel["type"] == "stat"):
        assert all(map(math.isfinite, values(prometheus, title, instance=servers[1]["idle"].metrics))), title


def test_alerts_read_series_that_exist(prometheus):
    for rule in RULES:
        for selector in re.findall(r"\w+\{.*?\}", rule["expr"]):
            assert 'job="gemmserve"' in selector
            assert prometheus.query(selector), selector
    (group,) = prometheus.get("rules")["groups"]
    assert [(rule["name"], rule["health"]) for rule in group["rules"]] == [(rule["alert"], "ok") for rule in RULES]


def test_the_autoscaler_gets_a_queue_time_for_each_pod(prometheus):
    (rule,) = yaml.safe_load((DEPLOY / "prometheus/adapter-values.yaml").read_text())["rules"]["custom"]
    (name,) = {labels["__name__"] for labels, _ in prometheus.query(rule["seriesQuery"])}
    query = rule["metricsQuery"].replace("[2m]", "[10m]")
    for field, value in {"Series": name, "LabelMatchers": 'namespace="test",pod=~".+"', "GroupBy": "pod"}.items():
        query = query.replace(f"<<.{field}>>", value)
    seconds = {labels["pod"]: value for labels, value in prometheus.query(query)}
    assert seconds["idle"] == 0
    assert 0 < seconds["one"] < 60
    assert 0 < seconds["two"] < 60


def test_promtool_accepts_the_metrics(prometheus, servers):
    with urllib.request.urlopen(f"http://{servers[1]['two'].metrics}/metrics") as response:
        # Prometheus 3 refuses a scrape of a type that it does not know.
        assert response.headers.get_content_type() == "text/plain"
        text = response.read().decode()
    assert "gemmserve_requests_total" in text
    run("promtool", "check", "metrics", input=text)
