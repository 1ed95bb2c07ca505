"""The image, run by buildah. tools/deploy_image.sh builds it, and gives these tests a network of their own."""

import contextlib
import json
import os
import signal
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import trustme
from rig import PATIENCE_SECONDS, Daemon, attempt, run

IMAGE = "localhost/gemmserve"
USER = 65532
STORE = "/var/lib/gemmserve"
TOKEN = ("--env", "GEMMSERVE_TOKEN_FILE=/work/token")
# Runs a command as process 1, so that all it starts ends with it.
NEW_PIDS = ("unshare", "--pid", "--kill-child", "--mount-proc")


@pytest.fixture(scope="module")
def image():
    assert not run("ip", "-oneline", "address", "show", "scope", "global"), "use tools/deploy_image.sh"
    return json.loads(run("buildah", "inspect", "--type", "image", IMAGE))


@pytest.fixture(scope="module")
def root(image):
    """A container of the image, and its root."""
    name = run("buildah", "from", "--pull-never", IMAGE).strip()
    try:
        # Between the image's own volume and a --volume at the same path, buildah 1.28 picks at random.
        run("buildah", "config", "--volume", f"{STORE}-", name)
        yield name, Path(run("buildah", "mount", name).strip())
    finally:
        run("buildah", "rm", name)


def server_under(ancestor):
    """The last of a line of only children."""
    while child := attempt("ps", "-o", "pid=", "--ppid", ancestor).stdout:
        ancestor = int(child)
    return ancestor


class Container:
    """With a store that starts as a copy of the image's directory, like a new volume, and the test's files at /work."""

    def __init__(self, image, root, directory):
        self.config = image["Docker"]["config"]
        self.name, self.root = root
        self.directory = directory
        self.store, self.work = directory / "store", directory / "work"
        run("cp", "--archive", f"{self.root}{STORE}", self.store)
        self.work.mkdir()
        os.chown(self.work, USER, USER)
        (self.work / "token").write_text("a-token-for-these-tests-only\n")

    def command(self, flags, *words):
        volumes = ("--volume", f"{self.store}:{STORE}", "--volume", f"{self.work}:/work", "--workingdir", "/work")
        return ("buildah", "run", "--cap-drop", "all", *volumes, *flags, self.name, "--", *words)

    def server(self, flags, *arguments):
        return self.command(flags, *self.config["Entrypoint"], *arguments)

    @contextlib.contextmanager
    def serve(self, flags):
        with Daemon(self.directory / "log", *NEW_PIDS, *self.server(flags, "--device", "cpu")) as served:
            served.printed("(serving on)")
            assert self.is_healthy(flags)
            yield
            os.kill(server_under(served.process.pid), signal.SIGTERM)
            assert served.process.wait(PATIENCE_SECONDS) == 0

    def ctl(self, *arguments):
        return run(*self.command(TOKEN, "gemmctl", *arguments))

    def is_healthy(self, flags):
        form, *check = self.config["Healthcheck"]["Test"]
        assert form == "CMD"
        return attempt(*self.command(flags, *check)).returncode == 0


@pytest.fixture
def container(image, root, tmp_path):
    return Container(image, root, tmp_path)


def test_it_is_small_and_has_no_toolchain(image, root):
    megabytes = sum(layer["size"] for layer in json.loads(image["Manifest"])["layers"]) / 1e6
    unpacked = int(run("du", "--summarize", "--bytes", root[1]).split()[0]) / 1e6
    print(f"{megabytes:.0f} MB of layers, {unpacked:.0f} MB of files")
    assert unpacked <= megabytes < 300
    # What was lent to the build leaves only empty mount points.
    assert run("find", root[1] / "usr/local", root[1] / "root", "-type", "f", "-size", "+0", "!", "-name", ".*") == ""
    assert not (root[1] / "src").exists()


def test_it_runs_as_a_numbered_user_who_can_write_the_store_but_not_the_programs(container):
    assert (container.config["User"], list(container.config["Volumes"])) == (f"{USER}:{USER}", [STORE])
    assert run(*container.command((), "id", "-u")) == f"{USER}\n"
    run(*container.command((), "touch", f"{STORE}/file"))
    assert run(*container.command((), "find", "/opt", "/usr", "-type", "f,d", "-writable")) == ""


def test_it_demands_a_gpu(container):
    result = attempt(*NEW_PIDS, *container.server((*TOKEN, "--env", "CUDA_VISIBLE_DEVICES=")))
    assert result.returncode == 1
    assert "GPU" in result.stderr


def test_it_demands_a_token(container):
    result = attempt(*NEW_PIDS, *container.server((), "--device", "cpu"))
    assert result.returncode == 1
    assert "--token-file" in result.stderr


def test_it_multiplies_by_weights_that_outlive_the_container(container):
    random = np.random.default_rng(0)
    x, w = (random.integers(-8, 8, shape).astype(np.float32) for shape in ((70, 300), (300, 50)))
    np.save(container.work / "x.npy", x)
    np.save(container.work / "w.npy", w)
    assert not container.is_healthy(TOKEN)
    with container.serve(TOKEN):
        container.ctl("put", "head", "w.npy")
    assert (container.store / "head.safetensors").stat().st_uid == USER

    with container.serve(TOKEN):
        container.ctl("multiply", "x.npy", "@head", "-o", "y.npy")
        # Not 127.0.0.1, which a server that listened on loopback alone would answer too.
        assert "cpu" in container.ctl("--server", "127.0.0.2:50051", "info")
        with urllib.request.urlopen("http://127.0.0.2:9464/metrics") as response:
            assert f'gemmserve_flops_total{{type="f32"}} {2 * 70 * 300 * 50}' in response.read().decode()
    np.testing.assert_array_equal(np.load(container.work / "y.npy"), x @ w)


def test_the_health_check_works_with_client_certificates(container):
    authority = trustme.CA()
    issued = authority.issue_cert("gemmserve.example.com")
    files = {"CERT": issued.cert_chain_pems[0], "KEY": issued.private_key_pem, "CLIENT_CA": authority.cert_pem}
    flags = []
    for name, pem in files.items():
        pem.write_to_path(container.work / name)
        flags += ["--env", f"GEMMSERVE_TLS_{name}=/work/{name}"]
    with container.serve(flags):
        assert container.is_healthy(flags)


@pytest.fixture
def read_only_root(container):
    root = container.directory / "root"
    root.mkdir()
    run("mount", "--bind", "-o", "ro", container.root, root)
    run("mount", "--bind", container.store, f"{root}{STORE}")
    yield root
    run("umount", "--recursive", root)


def test_it_serves_from_a_read_only_root_and_stops_on_sigterm_as_process_1(container, read_only_root):
    """Process 1 gets only the signals that it handles. buildah's chroot offers neither that nor a read-only root."""
    env = dict(entry.split("=", 1) for entry in container.config["Env"])
    env |= {"GEMMSERVE_DEVICE": "cpu", "GEMMSERVE_ALLOW_UNAUTHENTICATED": "1"}
    enter = (*NEW_PIDS, f"--root={read_only_root}", f"--setuid={USER}", f"--setgid={USER}")
    assert "Read-only file system" in attempt(*enter, "touch", "/tmp/file").stderr
    with Daemon(container.directory / "log", *enter, *container.config["Entrypoint"], env=env) as served:
        served.printed("(serving on)")
        assert " 0 wrong, 0 failed" in run(*enter, "gemmctl", "bench", "--seconds", 0.2, env=env)
        server = server_under(served.process.pid)
        assert f"NSpid:\t{server}\t1\n" in Path(f"/proc/{server}/status").read_text()
        os.kill(server, signal.SIGTERM)
        assert served.process.wait(PATIENCE_SECONDS) == 0
    assert "stopping" in served.log.read_text()
