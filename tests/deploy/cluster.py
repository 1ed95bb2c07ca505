"""A real kube-apiserver and etcd on loopback. There are no nodes and no controllers, so no pod runs."""

import contextlib
import json
import secrets
import ssl
import urllib.request

import trustme
import yaml
from rig import Daemon, attempt, free_ports, run


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.env = {"KUBECONFIG": str(directory / "kubeconfig"), "HOME": str(directory)}

    def kubectl(self, *arguments, **options):
        return run("kubectl", *arguments, env=self.env, **options)

    def helm(self, *arguments):
        return attempt("helm", *arguments, env=self.env)

    def create(self, document, *flags):
        return json.loads(self.kubectl("create", "-f", "-", "-o", "json", *flags, input=json.dumps(document)))


def operator_resource(kind):
    """Lets a kind of the Prometheus Operator be stored. It is not the operator's schema."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@contextlib.contextmanager
def start_cluster(directory):
    store, peer, api = free_ports(3)
    store, peer, server = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peer}", f"https://127.0.0.1:{api}"
    ca, cert, key, tokens = (directory / name for name in ("ca.crt", "tls.crt", "tls.key", "tokens.csv"))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    token = secrets.token_hex()
    tokens.write_text(f"{token},admin,admin,system:masters\n")
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": str(ca)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (directory / "kubeconfig").touch(0o600)
    (directory / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))

    etcd = (
        f"--data-dir={directory}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    )
    apiserver = (
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={api}",
        f"--tls-cert-file={cert}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={tokens}",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={server}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=192.0.2.0/24",
        "--endpoint-reconciler-type=none",  # It refuses a loopback address.
        "--disable-admission-plugins=ServiceAccount",  # It waits for a controller.
    )
    with (
        Daemon(directory / "etcd.log", "etcd", *etcd),
        Daemon(directory / "apiserver.log", "kube-apiserver", *apiserver) as daemon,
    ):
        context = ssl.create_default_context(cafile=ca)
        daemon.until(lambda: urllib.request.urlopen(f"{server}/readyz", context=context).read())
        cluster = Cluster(directory)
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.create(operator_resource(kind))
        cluster.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
        yield cluster
