"""A picture of what the search for characters found."""

from pathlib import Path

from matplotlib.figure import Figure

from grokking.measures import characters
from grokking.measures.structure import Structure
from grokking.multirun.report.plots import save_png


def draw(structure: Structure, title: str, path: Path) -> None:
    """The best solution against the examples, and the functions that it is made of."""
    best, (a, b, c) = structure.best, structure.examples
    f, g, h = best.values
    figure = Figure(figsize=(11, 4))
    scatter = figure.add_axes((0.07, 0.14, 0.25, 0.68))
    scatter.plot(characters.times(f[a], g[b])[:, 0, 0, 0].real, h[c, 0, 0, 0].real, ".", color="#0072B2", alpha=0.3)
    scatter.set(xlabel="F(a)·G(b), first entry", ylabel="H(answer), first entry")
    scatter.set_title(f"fit {structure.fit:.2f}; shuffled answers {structure.null:.2f}", fontsize=10)
    for role, name in enumerate(("F(a)", "G(b)", "H(answer)")):
        panel = figure.add_axes((0.41, 0.62 - 0.24 * role, 0.57, 0.2))
        panel.imshow(best.columns(role).T, cmap="PuOr", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
        panel.set(ylabel=name, yticks=[], xlabel="symbol" * (role == 2))
        panel.tick_params(labelbottom=role == 2)
        if not role:
            panel.set_title("a row for each real function, from −1 (orange) to 1 (purple)", fontsize=10)
    figure.suptitle(f"{title[:100]}: {'structure' if structure.found else 'no structure'} found", parse_math=False)
    save_png(figure, path)
