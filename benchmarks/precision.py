"""Does reduced precision move t90 or the onset?

    python benchmarks/precision.py [bf16|tf32] [OUT]

Each seed is trained in both precisions, with the same split, initial weights and batches.
"""

import sys

import pandas as pd
from scipy import stats

import grokking
from grokking.train import main


def compare(runs: pd.DataFrame, reduced: str) -> pd.DataFrame:
    lines = []
    for op, group in runs.groupby("op"):
        for event in ("t90", "t_onset"):
            paired = group.pivot(index="seed", columns="precision", values=event)
            shift = paired[reduced] - paired["fp32"]
            lines.append(
                {
                    "op": op,
                    "event": event,
                    "seeds": shift.count(),
                    "fp32 mean": paired["fp32"].mean(),
                    "sd over seeds": paired["fp32"].std(),
                    "mean shift": shift.mean(),
                    "± (95%)": stats.t.ppf(0.975, shift.count() - 1) * shift.sem(),
                }
            )
    return pd.DataFrame(lines).round(0)


if __name__ == "__main__":
    reduced = sys.argv[1] if len(sys.argv) > 1 else "bf16"
    out = sys.argv[2] if len(sys.argv) > 2 else "runs-precision"
    grid = ["op=add,sub,mul,x2_y2", "seed=range(8)", f"precision=fp32,{reduced}"]
    # Both events come before 90% test accuracy, so the runs may stop there.
    if status := main(["-m", *grid, "probe=defect", "grok_acc=0.9", "tail=0", "logger=none", f"out={out}"]):
        sys.exit(status)
    print(compare(grokking.load(out).runs, reduced).to_string(index=False))
