#!/usr/bin/env python3
"""Times trtsmith beside its fastest peers on this machine's GPU, and writes a table and a chart.

It needs PyTorch, torchvision, transformers, onnx and matplotlib. Each source of times is kept in the output folder, so
a later run can repeat one of them alone.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import criterion
import report
from report import Times


def time_plans(command: str, tensorrt: str, pattern: str, models: str | None) -> tuple[str, Times, bool]:
    """Runs the criterion benchmarks on one TensorRT, and returns its name, their times, and whether all of them ran."""
    # PyTorch's peers are compiled for one shape, so the plans are too.
    environment = os.environ | {"TRTSMITH_TENSORRT": tensorrt, "TRTSMITH_FIXED_BATCH": "1"}
    environment |= {"TRTSMITH_EXPORTED": models} if models else {}
    options = [*criterion.OPTIONS, "--warm-up-time", "0.05", "--measurement-time", "0.1", pattern]
    finished = subprocess.run(shlex.split(command) + options, env=environment, text=True, stdout=subprocess.PIPE)
    output = finished.stdout
    print(*re.findall(r"^\S+ differs from .+$", output, re.MULTILINE), sep="\n")
    times: Times = {}
    for benchmark, time in criterion.microseconds(output).items():
        _, name, way = benchmark.split("/")
        times.setdefault(name, {})[way] = time
    if not times:
        sys.exit(f"nothing was timed with {tensorrt}")
    return re.findall(r"^with (.+)$", output, re.MULTILINE)[0], times, finished.returncode == 0


def measure(options: argparse.Namespace) -> bool:
    """Saves the times that it gets, and returns whether those are all that were asked for."""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
    card = subprocess.check_output(query, text=True).strip()

    def save(source: str, times: Times) -> None:
        path = options.out / f"{source.replace(' ', '-')}.json"
        path.write_text(json.dumps({"card": card, "source": source, "times": times}, indent=1) + "\n")

    is_whole = True
    # PyTorch takes long to import, so only the steps that need it do.
    if "pytorch" not in options.skip:
        import torch

        import pytorch
        from workloads import WORKLOADS

        times = pytorch.measure()
        save(f"PyTorch {torch.__version__.split('+')[0]}", times)
        is_whole = len(times) == len(WORKLOADS)
    with tempfile.TemporaryDirectory() as models:
        exports = options.tensorrt and "onnx" not in options.skip
        if exports:
            import export

            export.export(Path(models))
        names = report.TITLES | report.MODELS | report.UNTUNED
        pattern = f"^gpu/({'|'.join(map(re.escape, names))})/({options.forms})$"
        for tensorrt in options.tensorrt:
            source, times, all_ran = time_plans(options.bench, tensorrt, pattern, models if exports else None)
            save(source, times)
            is_whole &= all_ran
    return is_whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensorrt", nargs="*", help="each TensorRT's folder; fused kernels need one with plugins")
    parser.add_argument("--out", type=Path, default=Path("target/peers"), help="the folder for the results")
    parser.add_argument("--skip", action="append", default=[], choices=["pytorch", "onnx"], help="leave a peer out")
    parser.add_argument("--forms", default=".*", help="a regular expression for the forms of plan to time")
    parser.add_argument("--bench", default="cargo bench --bench layers --", help="what runs the benchmarks")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    is_whole = measure(options) if options.tensorrt or "pytorch" not in options.skip else True

    results = [json.loads(path.read_text()) for path in sorted(options.out.glob("*.json"))]
    cards = {result["card"] for result in results}
    if len(cards) != 1:
        parser.error(f"{options.out} must hold the times of one card, but it has {sorted(cards)}")
    card, rows = cards.pop(), report.rows_of([result["times"] for result in results])
    text = f"Microseconds on one {card}, with {', '.join(result['source'] for result in results)}.\n\n"
    text += report.table(rows) + "\n" + report.models_table({result["source"]: result["times"] for result in results})
    (options.out / "table.md").write_text(text)
    report.chart(rows, card, options.out / "chart.svg")
    print(text)
    if not is_whole:
        sys.exit("some benchmarks failed, so the table is incomplete")


if __name__ == "__main__":
    main()
