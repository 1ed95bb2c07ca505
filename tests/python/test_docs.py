"""The examples of the manual, as written but for the server's port, and the ways to install the package."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import gemmserve
from support import ROOT, SERVER, assert_same, best, ints


def blocks(page, language, address):
    text = (ROOT / page).read_text().replace("localhost:50051", address)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run(*command, **options):
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=280, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def with_programs(**variables):
    return {
        **os.environ,
        "PATH": f"{Path(SERVER).parent}:{ROOT}/bazel-bin/client/cli:{os.environ['PATH']}",
        **variables,
    }


def test_gemmctl_examples(server, tmp_path):
    shapes = {"x": (3, 8), "queries": (2, 8), "corpus": (40, 8), "w1": (5, 8), "b1": (5,), "w2": (4, 5)}
    x, queries, corpus, w1, b1, w2 = arrays = [ints(*shape) for shape in shapes.values()]
    for name, array in zip(shapes, arrays, strict=True):
        np.save(tmp_path / name, array)
    save_file({"h.0.mlp.c_fc.weight": w1.T.copy(), "other": b1}, tmp_path / "model.safetensors")
    products, models = (
        block for block in blocks("docs/clients.md", "sh", server.address) if block.startswith("gemmctl")
    )
    run("bash", "-euc", products, cwd=tmp_path, env=with_programs(GEMMSERVE_SERVER=server.address))
    assert_same(np.load(tmp_path / "y.npy"), x @ w1.T)
    assert_same(np.load(tmp_path / "rows.npy"), best(queries @ corpus.T, 10)[1])
    run("bash", "-euc", models, cwd=tmp_path, env=with_programs(GEMMSERVE_SERVER=server.address))
    y = np.maximum(x @ w1.T + b1, 0) @ w2.T
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), y / np.linalg.norm(y, axis=1, keepdims=True), rtol=1e-5)


def test_model_metadata_example(server, sync, tmp_path):
    (metadata,) = blocks("docs/api.md", "json", server.address)
    tensors = {"fc.weight": ints(6, 4), "fc.bias": ints(6), "proj.weight": ints(6, 30)}
    save_file(tensors, tmp_path / "model.safetensors", {"gemmserve.model": metadata})
    sync.put("listed", tmp_path / "model.safetensors")
    assert sync.run("listed", ints(2, 4)).indices.shape == (2, 10)


def test_security_example(server, tmp_path):
    *preparation, serve = blocks("docs/security.md", "sh", server.address)[0].splitlines()
    run("bash", "-euc", "\n".join(preparation), cwd=tmp_path)
    environment = with_programs(
        GEMMSERVE_LISTEN="127.0.0.1:0", GEMMSERVE_METRICS_LISTEN="127.0.0.1:0", GEMMSERVE_STORE=str(tmp_path / "store")
    )
    with subprocess.Popen(serve.split(), cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as guarded:
        try:
            port = next(line for line in guarded.stderr if "serving on" in line).rpartition(":")[2].strip()
            command = blocks("docs/security.md", "sh", f"localhost:{port}")[1]
            assert "largest message" in run("bash", "-c", command, cwd=tmp_path, env=environment)
        finally:
            guarded.terminate()


def test_client_benchmarks(server):
    compare = ["bench/clients/compare.py", "--server", server.address, "--size", "64", "--seconds", "0.05"]
    assert "ModelInfer" in run(sys.executable, *compare, cwd=ROOT)
    survey = run(sys.executable, "bench/clients/survey.py", "with C", "--seed", "1", "--seconds", "0", cwd=ROOT)
    assert survey.count("| f16, B inline, with C |") == 2


def test_python_examples(server, tmp_path):
    programs = ["\n".join(blocks(page, "python", server.address)) for page in ("README.md", "docs/python.md")]
    assert any(programs)
    for program in programs:
        run(sys.executable, "-W", "error", "-c", program, cwd=tmp_path)


def test_inference_protocol_examples(server, tmp_path):
    page = "docs/inference-protocol.md"
    run(sys.executable, "-c", "\n".join(blocks(page, "python", server.address)), cwd=tmp_path)
    (command,) = blocks(page, "sh", server.address)
    (tmp_path / "perf_analyzer").symlink_to(ROOT / "tools/python-perf-analyzer.sh")
    output = run("bash", "-c", command, cwd=tmp_path, env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert float(re.search(r"Throughput: ([\d.]+) infer/sec", output)[1]) > 0


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_it_beside_tritonclient(server, tmp_path, source):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [sys.executable, "-m", "pip", "--isolated", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        run(*pip, "wheel", *offline, ROOT, cwd=tmp_path, env=environment)
        (requirement,) = tmp_path.glob("gemmserve-*-py3-none-any.whl")
        assert "gemmserve/py.typed" in zipfile.ZipFile(requirement).namelist()
    else:
        # A repository of the checkout's files as they are now.
        git = ["git", f"--git-dir={tmp_path}/repository", "-c", "user.name=test", "-c", "user.email=test@localhost"]
        run("git", "init", "--quiet", "--bare", tmp_path / "repository")
        run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
        run(*git, f"--work-tree={ROOT}", "commit", "--quiet", "--no-verify", "--no-gpg-sign", "-m", "All", cwd=ROOT)
        requirement = f"git+file://{tmp_path}/repository"
    run(*pip, "install", *offline, "--target", tmp_path / "site", requirement, cwd=tmp_path, env=environment)

    program = f"""
import importlib.metadata, tritonclient.grpc, gemmserve
print(gemmserve.__file__, importlib.metadata.version("gemmserve"))
print(gemmserve.Client({server.address!r}).multiply([1, 2], [3, 4]))
"""
    output = run(sys.executable, "-c", program, cwd=tmp_path, env={**environment, "PYTHONPATH": f"{tmp_path}/site"})
    with gemmserve.Client(server.address) as client:
        assert output.split() == [f"{tmp_path}/site/gemmserve/__init__.py", client.info().version, "11.0"]
