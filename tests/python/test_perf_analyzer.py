"""NVIDIA's perf_analyzer, unchanged, in its modes besides the manual's."""

import re
import subprocess

import numpy as np
import pytest

from gemmserve import Layer
from support import ROOT, ints


@pytest.mark.parametrize(
    ("arguments", "method"),
    [
        ("-m ranker -b 4 --async --measurement-mode count_windows --stability-percentage 1000000", "ModelInfer"),
        ("-m ranker --async --streaming", "ModelStreamInfer"),
        ("-m ranker --shared-memory system", "ModelInfer"),
        ("-m gemm --shape A:2,3 --shape B:4,3 --input-data {} --request-parameter transpose_b:true:bool", "ModelInfer"),
    ],
    ids=["windows", "streaming", "shared memory", "gemm"],
)
def test_perf_analyzer(server, sync, tmp_path, arguments, method):
    sync.put_model("ranker", [Layer(ints(16, 50, dtype=np.float16))], top_k=3)
    data = tmp_path / "data.json"
    data.write_text(f'{{"data": [{{"A": {[1.0] * 6}, "B": {[1.0] * 12}}}]}}')
    if "--measurement-mode" not in arguments:
        arguments += " --request-count 100"
    before = server.count(method)
    command = [ROOT / "tools/python-perf-analyzer.sh", "-i", "grpc", "-u", server.address]
    done = subprocess.run(
        [*command, "--concurrency-range", "2", *arguments.format(data).split()],
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"Successful request count: (\d+)", done.stdout)[1]) > 0
    assert server.count(method) >= before + 100
