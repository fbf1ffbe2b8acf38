"""The same work as `grokking.train`, written the usual way: stock modules, one job after another.

    python benchmarks/stock.py --setup geometry --ops add,sub --seed 42 --steps 4200,4100 --probes --out DIR

It is given each job's number of steps, so that both sides do the same amount of training. It is spared W&B,
checkpoints and the figure. Its defect is the stable form in float32, with no check of its accuracy.
"""

import argparse
import csv
import itertools
import math
import random
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

OPERATIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "x2_y2": lambda a, b: a * a + b * b,
    "x2_xy_y2": lambda a, b: a * a + a * b + b * b,
    "x3_xy": lambda a, b: a**3 + a * b,
}


class Encoder(nn.Module):
    def __init__(self, p: int, width: int = 128, heads: int = 4, hidden: int = 256, layers: int = 2) -> None:
        super().__init__()
        self.tok_emb = nn.Embedding(p, width)
        self.pos_emb = nn.Parameter(torch.randn(2, width) / math.sqrt(width))
        layer = nn.TransformerEncoderLayer(width, heads, hidden, 0.0, "gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.ln, self.head = nn.LayerNorm(width), nn.Linear(width, p)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.ln(self.encoder(self.tok_emb(tokens) + self.pos_emb)[:, 0]))


class OneLayer(nn.Module):
    def __init__(self, p: int, width: int = 128) -> None:
        super().__init__()
        self.tok_emb, self.pos_emb = nn.Embedding(p + 1, width), nn.Parameter(torch.randn(3, width) / width**0.5)
        nn.init.normal_(self.tok_emb.weight, std=width**-0.5)
        self.attn = nn.MultiheadAttention(width, 4, bias=False, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Linear(512, width))
        self.head = nn.Linear(width, p + 1, bias=False)
        self.mask = nn.Buffer(nn.Transformer.generate_square_subsequent_mask(3))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tok_emb(tokens) + self.pos_emb
        x = x + self.attn(x, x, x, attn_mask=self.mask, is_causal=True, need_weights=False)[0]
        return self.head((x + self.mlp(x))[:, -1]).double()


def defect(model: nn.Module, x: Tensor, y: Tensor, eta: float = 1e-3) -> float:
    params = list(model.parameters())
    theta = nn.utils.parameters_to_vector(params).detach().clone()

    def gradient(at: Tensor, batch: Tensor) -> Tensor:
        nn.utils.vector_to_parameters(at, params)
        parts = torch.autograd.grad(F.cross_entropy(model(x[batch]), y[batch]), params)
        return torch.cat([part.flatten() for part in parts])

    samples = []
    for a, b in torch.randint(len(x), (5, 2, 512), device=x.device):
        g_a, g_b = gradient(theta, a), gradient(theta, b)
        change = (gradient(theta - eta * g_b, a) - g_a) - (gradient(theta - eta * g_a, b) - g_b)
        samples.append(change.norm() / (eta * g_a.norm() * g_b.norm()))
    nn.utils.vector_to_parameters(theta, params)
    return float(torch.stack(samples).median())


def fourier_energy(embeddings: Tensor) -> float:
    power = torch.fft.rfft(embeddings, dim=0)[1:].abs().square().sum(dim=1)
    return float(power.topk(5).values.sum() / power.sum())


def train(setup: str, op: str, seed: int, steps: int, probes: bool, device: str, out: Path) -> float:
    """Returns the seconds from step 1 on, which leaves out all warming up."""
    geometry = setup == "geometry"
    p, fraction, every, probe_every = (97, 0.5, 100, 100) if geometry else (59, 0.3, 10, 500)
    pairs = list(itertools.product(range(int(geometry and op == "mul"), p), repeat=2))
    random.Random(seed).shuffle(pairs)
    x = torch.tensor([pair if geometry else (*pair, p) for pair in pairs], device=device)
    y, n = OPERATIONS[op](x[:, 0], x[:, 1]) % p, int(fraction * len(pairs))
    torch.manual_seed(seed)
    model = (Encoder(p) if geometry else OneLayer(p)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.98), weight_decay=1.0)
    snapshots = []
    with (out / f"{op}-{seed}.csv").open("w", newline="") as file:
        for step in range(steps + 1):
            if step <= 1:
                began = time.perf_counter()
            if step:
                batch = torch.randint(n, (512,), device=device) if geometry else slice(n)
                optimizer.zero_grad()
                F.cross_entropy(model(x[batch]), y[batch]).backward()
                if geometry:
                    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
            if step % every:
                continue
            record: list[float] = [step]
            with torch.no_grad():
                for part in slice(n), slice(n, None):
                    logits = model(x[part])
                    record += [
                        float(F.cross_entropy(logits, y[part])),
                        float((logits.argmax(1) == y[part]).float().mean()),
                    ]
                if probes:
                    record.append(fourier_energy(model.tok_emb.weight[:p]))
            if probes and step % probe_every == 0:
                record.append(defect(model, x[:n], y[:n]))
                snapshots.append(nn.utils.parameters_to_vector(model.parameters()).detach().cpu())
            csv.writer(file).writerow(record)
    seconds = time.perf_counter() - began
    torch.save({"weights": model.state_dict(), "trajectory": snapshots}, out / f"{op}-{seed}.pt")
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--setup", choices=["geometry", "fourier"], default="geometry")
    parser.add_argument("--ops", required=True)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--steps", required=True)
    parser.add_argument("--probes", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_flush_denormal(True)
    jobs = zip(options.ops.split(","), map(int, options.steps.split(",")), strict=True)
    print(sum(train(options.setup, op, options.seed, n, options.probes, options.device, options.out) for op, n in jobs))
