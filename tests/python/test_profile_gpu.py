"""`flopcast profile` on a real GPU of Turing or later, as a user who may read its counters."""

import importlib.util
import json
import shutil
import subprocess
import sys
import textwrap
from collections import Counter
from itertools import pairwise
from statistics import median

import pytest

pytestmark = pytest.mark.gpu


def profile(cli, source, *flags, code=0):
    (cli.folder / "job.py").write_text(textwrap.dedent(source))
    run = cli.json("profile", *flags, "--", sys.executable, "job.py", code=code, timeout=120)
    print(cli.run("report", run["run"]).stdout)
    return run


def kernel(run, part):
    return next(row for row in run["kernels"] if part in row["name"])


def ids(run):
    return [finding["id"] for finding in run["findings"]]


def test_short_interleaved_kernels_get_their_own_levels(cli):
    run = profile(
        cli,
        """
        import torch
        half = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
        single = torch.randn(2048, 2048, device="cuda")
        double = torch.rand(1 << 23, device="cuda", dtype=torch.float64)
        large = torch.randn(1 << 26, device="cuda")
        for _ in range(1000):
            half @ half, single @ single, double.erfinv(), large.neg()
        torch.cuda.synchronize()
        """,
    )
    assert run["sources"] == {"timing": "cupti", "scores": "pm-sampling", "usage": "nvml"}
    assert run["notes"] == run["skipped"] == []
    products = [row["levels"] for row in run["kernels"] if row["kind"] == "matmul"]
    half, single = sorted(products, key=lambda levels: -levels["tensor"])
    assert half["tensor"] > 50 and half["fp32"] < 10
    assert single["fp32"] > 40 and single["tensor"] < 5
    assert kernel(run, "erfinv")["levels"]["fp64"] > 30
    assert kernel(run, "neg_kernel")["levels"]["dram"] > 60
    assert run["step"]["count"] > 900
    assert "fp32-matmul" in ids(run)
    assert run["gpus"][0]["energy_j"] > 0 and run["gpus"][0]["peak_memory_bytes"] > 1 << 28


TRAINING = """
    import json, pathlib, time, torch
    def train():
        model = torch.nn.Sequential(
            torch.nn.Conv2d(3, 32, 3), torch.nn.BatchNorm2d(32), torch.nn.ReLU(),
            torch.nn.Flatten(), torch.nn.Linear(32 * 30 * 30, 10),
        ).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        starts = []
        for _ in range(30):
            starts.append(time.perf_counter())
            with torch.cuda.nvtx.range("load"):
                time.sleep(0.02)
            optimizer.zero_grad()
            model(torch.ones(64, 3, 32, 32).cuda()).sum().backward()
            optimizer.step()
        torch.cuda.synchronize()
        pathlib.Path("starts.json").write_text(json.dumps(starts))
"""


def test_counts_equal_torch_profilers_and_a_slow_loader_is_found(cli):
    run = profile(cli, TRAINING + "    train()")
    assert ids(run)[0] == "input-bound"
    starts = json.loads((cli.folder / "starts.json").read_text())
    own_ms = 1e3 * median(later - earlier for earlier, later in pairwise(starts))
    assert run["step"]["median_ms"] == pytest.approx(own_ms, rel=0.05)
    assert run["step"]["median_ms"] > 20 and run["step"]["count"] >= 25
    cli.run("report", "-o", "run.json")
    ranges = json.loads((cli.folder / "run.json").read_text())["runs"][0]["ranges"]
    assert [row["calls"] for row in ranges if row["name"] == "load"] == [30]

    traced = """
    with torch.profiler.profile() as profiler:
        train()
    profiler.export_chrome_trace("trace.json")
    """
    (cli.folder / "peer.py").write_text(textwrap.dedent(TRAINING + traced))
    subprocess.run([sys.executable, "peer.py"], cwd=cli.folder, check=True)
    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    kinds = {"kernel", "gpu_memcpy", "gpu_memset"}
    expected = Counter(event["name"] for event in events if event.get("cat") in kinds)
    assert {row["name"]: row["calls"] for row in run["kernels"]} == expected


def test_graph_replays_and_forked_processes_are_traced(cli):
    run = profile(
        cli,
        """
        import os, sys, torch
        child = os.fork()
        x = torch.ones(1 << 20, device="cuda")
        x.cos()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.cos()
        for _ in range(100):
            graph.replay()
        torch.cuda.synchronize()
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) if child else 0)
        """,
    )
    assert kernel(run, "cos_kernel")["calls"] == 2 * 101


def test_the_jobs_own_profiler_wins(cli):
    run = profile(
        cli,
        """
        import time, torch
        x = torch.ones(1 << 20, device="cuda")
        x.cos().sum().item()
        time.sleep(0.5)
        with torch.profiler.profile() as profiler:
            x.sin().sum().item()
        assert any("sin_kernel" in event.name for event in profiler.events())
        x.tan().sum().item()
        """,
    )
    assert kernel(run, "cos_kernel")["calls"] == 1
    assert any("profiler of its own" in note for note in run["notes"])


def test_a_killed_job_keeps_its_kernels_and_gpm_gives_scores(cli):
    run = profile(
        cli,
        """
        import os, time, torch
        x = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
        for _ in range(5000):
            x @ x
        torch.cuda.synchronize()
        time.sleep(1)
        os.kill(os.getpid(), 9)
        """,
        "--counters=gpm",
        code=137,
    )
    assert run["status"] == "failed" and run["kernel_calls"] > 3500
    assert any("last kernels" in note for note in run["notes"])
    if run["gpus"][0]["compute_capability"] >= 9:
        assert run["sources"]["scores"] == "gpm" and run["scores"]["tensor"] > 50


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_jax(cli):
    run = profile(
        cli,
        """
        import jax, jax.numpy as jnp
        step = jax.jit(lambda x: jnp.tanh(x @ x))
        x = jax.random.normal(jax.random.key(0), (4096, 4096), jnp.float16)
        for _ in range(1000):
            y = step(x)
        y.block_until_ready()
        """,
    )
    assert run["step"]["count"] > 900 and run["steady"]["scores"]["tensor"] > 40


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_short_cuda_program_behind_a_shell(cli):
    (cli.folder / "spin.cu").write_text("""
        __global__ void spin(float* out) {
          float a = threadIdx.x, b = blockIdx.x;
          for (int i = 0; i < 20000; ++i) { a = a * 0.999f + 1; b = b * 0.999f + 1; }
          *out = a + b;
        }
        int main() {
          float* out;
          cudaMalloc(&out, 4);
          for (int i = 0; i < 20; ++i) spin<<<4096, 256>>>(out);
          return cudaDeviceSynchronize();
        }
    """)
    subprocess.run(["nvcc", "-arch=native", "spin.cu", "-o", "spin"], cwd=cli.folder, check=True)
    spin = kernel(cli.json("profile", "--", "sh", "-c", "./spin && true"), "spin(float*)")
    assert (spin["calls"], spin["grid"], spin["block"]) == (20, [4096, 1, 1], [256, 1, 1])
    assert spin["levels"]["fp32"] > 70 and not spin["uncertain"]
