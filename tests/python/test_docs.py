"""The examples of the manual, as written but for the server's port, and the ways to install the package."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

import gemmserve
from support import ROOT


def blocks(page, language, server):
    text = (ROOT / page).read_text().replace("localhost:50051", server.address)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run(*command, **options):
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=280, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_python_examples(server, tmp_path):
    programs = ["\n".join(blocks(page, "python", server)) for page in ("README.md", "docs/python.md")]
    assert any(programs)
    for program in programs:
        run(sys.executable, "-W", "error", "-c", program, cwd=tmp_path)


def test_inference_protocol_examples(server, tmp_path):
    page = "docs/inference-protocol.md"
    run(sys.executable, "-c", "\n".join(blocks(page, "python", server)), cwd=tmp_path)
    (command,) = blocks(page, "sh", server)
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
