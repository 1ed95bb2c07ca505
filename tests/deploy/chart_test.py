"""The Helm chart, installed in a real API server. What it stored is read back, and its pod's server is really run."""

import base64
import itertools
import json
import re
import shutil

import pytest
import trustme
import yaml
from cluster import start_cluster
from rig import DEPLOY, DRAIN_SECONDS, MONITORING, ROOT, RULES, Gemmserve, run

CHART = DEPLOY / "helm"
IMAGE = "image=registry.example.com/gemmserve:test"
KINDS = "deploy,svc,secret,pvc,pdb,hpa,configmap,servicemonitors,prometheusrules"
WATCHED = (
    "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.release=ours"
)
numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


class Release:
    """In a namespace of its own, which enforces the restricted Pod Security Standard."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.namespace = f"test-{next(numbers)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}}
        )

    def helm(self, *arguments):
        result = self.cluster.helm("--namespace", self.namespace, *arguments)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def install(self, *settings, name="gemmserve"):
        """The stored objects by kind, and under "Pod" the one that the API server would admit for the Deployment."""
        self.notes = self.helm("upgrade", "--install", name, CHART, "--set", ",".join((IMAGE, *settings)))
        objects = self.objects()
        pod = {"apiVersion": "v1", "kind": "Pod", **objects["Deployment"]["spec"]["template"]}
        pod["metadata"] = pod["metadata"] | {"name": "pod", "namespace": self.namespace}
        return objects | {"Pod": self.cluster.create(pod, "--dry-run=server")}

    def objects(self):
        found = self.cluster.kubectl("-n", self.namespace, "get", KINDS, "-l", "helm.sh/chart", "-o", "json")
        return {item["kind"]: item for item in json.loads(found)["items"]}

    def add_secret(self, name, files):
        metadata = {"name": name, "namespace": self.namespace}
        self.cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files})

    def mount_secrets(self, pod, root):
        """Writes the pod's Secrets under `root` as kubelet would, and returns its variables with paths moved there."""
        volumes = {volume["name"]: volume.get("secret") for volume in pod["spec"]["volumes"]}
        for mount in container(pod)["volumeMounts"]:
            if secret := volumes[mount["name"]]:
                found = self.cluster.kubectl("-n", self.namespace, "get", "secret", secret["secretName"], "-o", "json")
                data = json.loads(found)["data"]
                directory = root / mount["mountPath"].lstrip("/")
                (directory / "..data").mkdir(parents=True)
                for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                    (directory / "..data" / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
                    (directory / item["path"]).symlink_to(f"..data/{item['path']}")
        return {name: f"{root}{value}" if value[0] == "/" else value for name, value in variables(pod).items()}


@pytest.fixture
def release(cluster):
    return Release(cluster)


@pytest.fixture(scope="module")
def default(cluster):
    return Release(cluster).install()


def container(pod):
    return pod["spec"]["containers"][0]


def variables(pod):
    return {variable["name"]: variable["value"] for variable in container(pod)["env"]}


def selects(selector, thing):
    return selector and selector.items() <= thing["metadata"]["labels"].items()


def test_lint_and_version(cluster):
    assert cluster.helm("lint", "--strict", CHART, "--set", f"{IMAGE},{WATCHED}").returncode == 0
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == run("gemmserve", "--version").strip()


def test_the_manuals_commands(release, tmp_path):
    """All but the one that downloads prometheus-adapter."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE | re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    ours = [line for line in lines if line.startswith(("helm", "kubectl")) and "prometheus-community" not in line]
    (tmp_path / "deploy").symlink_to(DEPLOY)
    kubeconfig = shutil.copy(release.cluster.env["KUBECONFIG"], tmp_path)
    script = ['cd "$0"', f"kubectl config set-context --current --namespace {release.namespace}", *ours]
    run(
        "bash",
        "-euo",
        "pipefail",
        "-c",
        "\n".join(script),
        tmp_path,
        env=release.cluster.env | {"KUBECONFIG": kubeconfig},
    )
    objects = release.objects()
    assert (tmp_path / "token").read_bytes() == base64.b64decode(objects["Secret"]["data"]["token"])
    assert objects["PersistentVolumeClaim"]["spec"]["storageClassName"] == "nfs"
    assert {"ServiceMonitor", "HorizontalPodAutoscaler"} <= set(objects)


def test_each_replica_has_one_gpu_and_the_shared_store(default):
    assert set(default) == {"Deployment", "Pod", "Service", "Secret", "PersistentVolumeClaim", "PodDisruptionBudget"}
    pod, claim = default["Pod"], default["PersistentVolumeClaim"]
    assert container(pod)["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert variables(pod)["GEMMSERVE_DEVICE"] == "cuda"
    assert "nvidia.com/gpu" in {toleration["key"] for toleration in pod["spec"]["tolerations"]}
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    assert pod["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": claim["metadata"]["name"]}
    assert f"GEMMSERVE_STORE={container(pod)['volumeMounts'][0]['mountPath']} " in (DEPLOY / "Dockerfile").read_text()
    assert container(pod)["securityContext"]["readOnlyRootFilesystem"]


def test_the_headless_service_and_the_budget_select_the_pods(default):
    pod, service, budget = default["Pod"], default["Service"]["spec"], default["PodDisruptionBudget"]["spec"]
    assert service["clusterIP"] == "None"
    assert selects(service["selector"], pod)
    # Clients of a headless Service dial the pod itself, so the two ports must be the same.
    ports = {port["name"]: port["containerPort"] for port in container(pod)["ports"]}
    for port in service["ports"]:
        assert port["port"] == ports[port["targetPort"]]
        assert f"LISTEN=0.0.0.0:{port['port']} " in (DEPLOY / "Dockerfile").read_text()
    assert budget["maxUnavailable"] == 1 < default["Deployment"]["spec"]["replicas"]
    assert selects(budget["selector"]["matchLabels"], pod)


def test_a_pod_has_time_to_drain(default):
    sleep = container(default["Pod"])["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert default["Pod"]["spec"]["terminationGracePeriodSeconds"] > sleep + DRAIN_SECONDS


def test_tokens_outlive_an_upgrade_and_the_store_outlives_the_release(release, default):
    tokens = release.install()["Secret"]["data"]
    assert len({*tokens.values(), *default["Secret"]["data"].values()}) == 4
    assert f"gemmserve.{release.namespace}.svc:50051" in release.notes
    upgraded = release.install("replicas=5")
    assert (upgraded["Secret"]["data"], upgraded["Deployment"]["spec"]["replicas"]) == (tokens, 5)
    release.helm("uninstall", "gemmserve")
    (claim,) = (left["metadata"] for left in release.objects().values())
    assert "deletionTimestamp" not in claim
    assert release.install()["PersistentVolumeClaim"]["metadata"]["uid"] == claim["uid"]


def test_it_takes_the_operators_own_claim_and_tokens_and_no_gpu(release):
    objects = release.install(
        "device=cpu,store.existingClaim=weights,store.readOnly=true,tokens.existingSecret=ours",
        "nodeSelector.pool=math,env.GEMMSERVE_STAGING_MIB=1048576,env.GEMMSERVE_WEIGHTS_MIB=7",
    )
    assert not {"Secret", "PersistentVolumeClaim"} & set(objects)
    pod = objects["Pod"]
    store, tokens = pod["spec"]["volumes"]
    assert store["persistentVolumeClaim"] == {"claimName": "weights", "readOnly": True}
    assert tokens["secret"]["secretName"] == "ours"
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/arch": "amd64", "pool": "math"}
    assert "nvidia" not in json.dumps(pod["spec"])
    wanted = {"GEMMSERVE_DEVICE": "cpu", "GEMMSERVE_STAGING_MIB": "1048576", "GEMMSERVE_WEIGHTS_MIB": "7"}
    assert wanted.items() <= variables(pod).items()


def test_monitoring_and_autoscaling(release):
    objects = release.install(WATCHED, "autoscaling.enabled=true,autoscaling.cores=6", name="blue")
    service, monitor, rules = objects["Service"], objects["ServiceMonitor"], objects["PrometheusRule"]
    assert selects(monitor["spec"]["selector"]["matchLabels"], service)
    assert monitor["spec"]["endpoints"][0]["port"] in {port["name"] for port in service["spec"]["ports"]}
    assert selects({"release": "ours"}, monitor)
    assert selects({"release": "ours"}, rules)

    scope = f'job="{service["metadata"]["name"]}",namespace="{release.namespace}"'
    stored = rules["spec"]["groups"][0]["rules"]
    assert stored == [rule | {"expr": rule["expr"].replace('job="gemmserve"', scope)} for rule in RULES]
    assert objects["ConfigMap"]["data"] == {"gemmserve.json": (MONITORING / "dashboard.json").read_text()}
    assert selects({"grafana_dashboard": "1"}, objects["ConfigMap"])

    scaler = objects["HorizontalPodAutoscaler"]["spec"]
    assert scaler["scaleTargetRef"]["name"] == objects["Deployment"]["metadata"]["name"] == "blue-gemmserve"
    (adapter,) = yaml.safe_load((DEPLOY / "prometheus/adapter-values.yaml").read_text())["rules"]["custom"]
    queue, cores = scaler["metrics"]
    assert queue["pods"]["metric"]["name"] == adapter["name"]["as"]
    assert (queue["pods"]["target"]["averageValue"], cores["resource"]["target"]["averageValue"]) == ("5m", "6")

    # An upgrade must leave the count where the autoscaler has put it.
    release.cluster.kubectl("-n", release.namespace, "scale", "deploy/blue-gemmserve", "--replicas=7")
    assert release.install(WATCHED, "autoscaling.enabled=true", name="blue")["Deployment"]["spec"]["replicas"] == 7


@pytest.mark.parametrize("security", ["plaintext", "tls", "mutual"])
def test_the_pods_server_passes_its_probes_and_guards_its_port(release, security, tmp_path):
    settings, flags = [], []
    if security != "plaintext":
        authority = trustme.CA()
        issued = authority.issue_cert("gemmserve.test.svc")
        pair = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
        release.add_secret("served", {name: pem.bytes().decode() for name, pem in pair.items()})
        authority.cert_pem.write_to_path(tmp_path / "ca.crt")
        settings += ["tls.secret=served"]
        flags += ["--tls-ca", tmp_path / "ca.crt", "--tls-server-name", "gemmserve.test.svc"]
    if security == "mutual":
        authority = trustme.CA()
        issued = authority.issue_cert("caller")
        release.add_secret("callers", {"ca.crt": authority.cert_pem.bytes().decode(), "tls.key": "not for the pod"})
        issued.cert_chain_pems[0].write_to_path(tmp_path / "caller.crt")
        issued.private_key_pem.write_to_path(tmp_path / "caller.key")
        settings += ["tls.clientCaSecret=callers"]
        flags += ["--tls-cert", tmp_path / "caller.crt", "--tls-key", tmp_path / "caller.key"]
    pod = release.install(*settings)["Pod"]
    env = release.mount_secrets(pod, tmp_path)
    assert not (tmp_path / "etc/gemmserve/client-ca/tls.key").exists()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert env["GEMMSERVE_HEALTH_LISTEN"] == f"0.0.0.0:{container(pod)[probe]['grpc']['port']}"

    with Gemmserve(tmp_path / "server", env) as server:
        assert server.passes_probe()
        token, admin = (("--token-file", env[f"GEMMSERVE_{name}_FILE"]) for name in ("TOKEN", "ADMIN_TOKEN"))
        bench = ("bench", "-n", 8, "-k", 8, "--seconds", 0.1)
        assert server.ctl(*flags, *admin, *bench).returncode == 0
        assert server.ctl(*flags, *token, "ls").returncode == 0
        assert "needs the admin token" in server.ctl(*flags, *token, *bench).stderr
        assert "needs a token" in server.ctl(*flags, "ls").stderr
        assert server.ctl(*admin, "ls").returncode == (security != "plaintext")
        if security == "mutual":
            assert "needs a client certificate" in server.ctl(*flags[:4], *admin, "ls").stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("replicas=1", "set image"),
        (f"{IMAGE},replica=3", "replica"),
        (f"{IMAGE},tls.secrets=x", "secrets"),
        (f"{IMAGE},device=auto", "device"),
        (f"{IMAGE},tls.clientCaSecret=x", "needs tls.secret"),
    ],
)
def test_wrong_values_are_refused_by_name(cluster, settings, message):
    result = cluster.helm("template", "gemmserve", CHART, "--set", settings)
    assert result.returncode == 1
    assert message in result.stderr
