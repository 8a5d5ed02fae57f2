"""Trains GraphSAGE and GAT with stock PyG and with `accelerate_pyg`, from the same weights."""

import argparse
import contextlib
import copy
import statistics
import time
from typing import Any

import torch
from flopcast import ops
from torch import Tensor
from torch_geometric import nn

FEATURES, CLASSES = 128, 40
GRAPHS = [(170_000, 1_200_000, 4), (400_000, 10**7, 1), (400_000, 10**7, 4)]  # nodes, edges, skew


def make_graph(nodes: int, edges: int, skew: int) -> tuple[Tensor, Tensor, Tensor]:
    """A node's label follows from its own and its neighbours' features, so the loss can fall."""
    x = torch.randn(nodes, FEATURES, device="cuda")
    ranks = (torch.rand(2, edges, dtype=torch.float64, device="cuda") ** skew * nodes).long()
    edge_index = torch.randperm(nodes, device="cuda")[ranks]
    around = nn.SimpleConv("mean")(x[:, :CLASSES], edge_index)
    return x, edge_index, (x[:, :CLASSES] + 4 * around).argmax(1)


def train(model: Any, graph: tuple[Tensor, ...], steps: int, way: str) -> tuple[float, int, Tensor]:
    """The median step in ms, the peak of allocated bytes, and each step's loss."""
    x, edge_index, labels = graph
    model, edge_index = copy.deepcopy(model), edge_index.clone()
    if way == "no messages":  # the step that is left if aggregating costs nothing
        for layer in model.convs:
            layer.propagate = lambda _, x, size: x[0]
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    torch.cuda.reset_peak_memory_stats()
    times, losses = [], []
    with ops.accelerate_pyg() if way in ("ours", "new edges") else contextlib.nullcontext():
        for _ in range(steps):
            edges = edge_index.clone() if way == "new edges" else edge_index
            torch.cuda.synchronize()
            start = time.perf_counter()
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x, edges), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3, torch.cuda.max_memory_allocated(), torch.tensor(losses)


def gpu_ms(model: Any, graph: tuple[Tensor, ...], steps: int, way: str) -> float:
    """The mean time of a step's kernels and copies, with its share of the one sort."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        train(model, graph, steps, way)
    return float(sum(event.device_time_total for event in profiler.key_averages())) / steps / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    models = {
        "GraphSAGE": nn.GraphSAGE(FEATURES, 128, 3, CLASSES).cuda(),
        "GAT": nn.GAT(FEATURES, 128, 3, CLASSES, heads=4).cuda(),
    }
    print(torch.cuda.get_device_name())
    print("| Model | Graph | Stock | Ours | Speed-up | New edges | Peak GiB | Loss | Gap | Rerun |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for nodes, edges, skew in GRAPHS:
        graph = make_graph(nodes, edges, skew)
        for name, model in models.items():
            ways = ("stock", "stock", "ours", "new edges")
            stock, again, ours, fresh = (train(model, graph, steps, way) for way in ways)
            gap, rerun = ((other[2] / stock[2] - 1).abs().max() for other in (ours, again))
            print(
                f"| {name} | {edges / 1e6:g} M, {'uniform' if skew == 1 else 'power-law'} "
                f"| {stock[0]:.1f} ms | {ours[0]:.1f} ms | {stock[0] / ours[0]:.1f} "
                f"| {stock[0] / fresh[0]:.1f} | {stock[1] / 2**30:.1f} to {ours[1] / 2**30:.1f} "
                f"| {stock[2][0]:.2f} to {stock[2][-1]:.2f} | {gap:.0e} | {rerun:.0e} |",
                flush=True,
            )
        bare = train(models["GraphSAGE"], graph, steps, "no messages")
        print(f"| GraphSAGE, no messages | | {bare[0]:.1f} ms |{' |' * 7}", flush=True)

    print("\nGPU time on the smallest graph")  # last, since launches stay slower after a profiler
    graph = make_graph(*GRAPHS[0])
    for name, model in models.items():
        stock_ms, our_ms = (gpu_ms(model, graph, steps, way) for way in ("stock", "ours"))
        print(f"{name}: {stock_ms:.1f} ms, and {our_ms:.1f} ms with ours: {stock_ms / our_ms:.1f}x")


if __name__ == "__main__":
    main()
