"""Scores flopcast.ops against the memory floor and the fastest peer, on a GPU.

Runs `flopcast bench ops` on graphs of 1 M to 200 M edges and 1 to 256 features, which needs 80 GB.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

SIZES = "1Mx1,1Mx16,1Mx256,10Mx1,10Mx4,10Mx32,10Mx128,50Mx8,50Mx64,200Mx1,200Mx16"
RUNS = {
    # PyG calls the same kernels as PyTorch for these.
    "gnn-sorted": [
        "segment_*",
        "--axis",
        "reduce=sum,max",
        "--impl",
        "torch,torch_scatter,flopcast",
    ],
    "gnn-unsorted": ["gather_reduce", "scatter_add", "scatter_mean", "scatter_min", "scatter_max"],
}

Row = dict[str, Any]
Case = dict[str, Row]  # by implementation


def measure(flopcast: str, name: str) -> Row:
    command = [flopcast, "bench", "ops", *RUNS[name], "--name", name, "--json", "--seconds", "0.1"]
    command += ["--size", SIZES, "--reduce-factor", "16", "--distribution", "uniform,power-law"]
    command += ["--device", "cuda"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
    return json.loads(output) if output else sys.exit(1)


def cases_by_op(rows: list[Row]) -> dict[str, list[Case]]:
    cases: dict[str, dict[str, Case]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        if row["status"] == "ok":
            cases[row["op"]][str(row["params"])][row["implementation"]] = row
        elif row["status"] != "unsupported":
            print(row["op"], row["params"], row["implementation"], row["status"], row["note"])
    return {op: list(by_params.values()) for op, by_params in cases.items()}


def speed_up(case: Case) -> float:
    best = min(row["median_ms"] for name, row in case.items() if name != "flopcast")
    return float(best / case["flopcast"]["median_ms"])


def share(case: Case, of: str) -> float:
    return float(100 * case["flopcast"][of] / case["flopcast"]["median_ms"])


def summary(name: str, cases: list[Case]) -> str:
    floor, copy = (geometric_mean(share(c, of) for c in cases) for of in ("floor_ms", "copy_ms"))
    kinds = ("uniform", "power-law")
    groups = [[c for c in cases if c["flopcast"]["params"]["distribution"] == k] for k in kinds]
    ratios = [geometric_mean(map(speed_up, group)) for group in (cases, *groups)]
    cells = " | ".join(f"{ratio:.2f}" for ratio in (*ratios, min(map(speed_up, cases))))
    return f"| `{name}` | {floor:.1f}% | {copy:.0f}% | {cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flopcast", default=str(Path(sys.executable).with_name("flopcast")))
    parser.add_argument("--score", type=Path, help="only score `flopcast report RUN... --json`")
    options = parser.parse_args()
    if options.score:
        runs = json.loads(options.score.read_text())["runs"]
    else:
        runs = [measure(options.flopcast, name) for name in RUNS]
    for run in runs:
        print(f"{run['device']}; {run['software']}; a copy moves {run['copy_gbps']:,.0f} GB/s")
    rows = [row for run in runs for row in run["results"]]
    ops = cases_by_op(rows)
    print("| Op | Of floor | Of an equal copy | Over the peer | Uniform | Power law | Worst |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, cases in ops.items():
        print(summary(name, cases))
    sorted_cases = ops["segment_coo"] + ops["segment_csr"]
    print(summary("segment_*", sorted_cases))
    large = [case for case in sorted_cases if case["flopcast"]["floor_ms"] > 0.1]
    print(summary("segment_*, floor over 100 us", large))
    for peer in ("cusparse", "torch_scatter"):
        for name, cases in ops.items():
            if pairs := [{i: c[i] for i in (peer, "flopcast")} for c in cases if peer in c]:
                print(summary(f"{name}, beside {peer}", pairs))
    ours = [case["flopcast"] for case in sorted_cases]
    limit = geometric_mean(100 * row["floor_ms"] / row["copy_ms"] for row in ours)
    print(f"\nEqual copies reach {limit:.1f}% of the segment ops' floor.")
    for name in ("torch", "flopcast"):
        host_ms = median(case[name]["host_ms"] for case in ops["scatter_add"] if name in case)
        print(f"A sum takes the host a median of {host_ms:.2f} ms in {name}.")

    print(f"\n| Edges x features | {' | '.join(ops)} |\n|---|{'--:|' * len(ops)}")
    for size in dict.fromkeys(row["params"]["size"] for row in rows):
        cells = []
        for name, cases in ops.items():
            here = [case for case in cases if case["flopcast"]["params"]["size"] == size]
            if name.startswith("segment"):
                cells.append(f"{geometric_mean(share(case, 'floor_ms') for case in here):.0f}%")
            else:
                cells.append(" / ".join(f"{speed_up(case):.1f}" for case in here))
        print(f"| {size.replace('000000x', ' M x ')} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
