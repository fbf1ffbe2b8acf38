"""A saved W&B workspace for a project's runs."""

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from grokking.storage.events import EVENTS

# Each section's metrics, and whether their axis is logarithmic.
_CURVES = {
    "Accuracy": {"test_acc": False, "train_acc": False, "test_loss": True, "train_loss": True},
    "Commutator defect": {"defect": True, "grad_norm": True, "weight_norm": False},
    "Fourier energy": {"fourier_energy": False, "fourier_energy_dlog": False},
}
AXES = ("op", "lr", "wd", "lam")


def build_workspace(entity: str, project: str, only: dict[str, object]) -> workspaces.Workspace:
    """Runs are grouped by `setting`, which is the same for those that differ in the seed alone."""
    sections = [
        workspaces.Section(
            name=name,
            is_open=True,
            panels=[
                panels.LinePlot(
                    title=metric, x="step", y=[metric], log_y=log, groupby_aggfunc="median", groupby_rangefunc="minmax"
                )
                for metric, log in metrics.items()
            ],
        )
        for name, metrics in _CURVES.items()
    ]
    bars = [panels.BarPlot(title=event, metrics=[event], groupby_aggfunc="median") for event in EVENTS]
    sections.append(workspaces.Section(name="Events", is_open=True, panels=[*bars]))
    runs = workspaces.RunsetSettings(
        groupby=[workspaces.Config("setting")],
        filters=workspaces.And(*(workspaces.Config(key) == value for key, value in only.items())) if only else "",
        pinned_columns=[f"config:{key}.value" for key in AXES],
    )
    settings = workspaces.WorkspaceSettings(x_axis="step", max_runs=50)
    return workspaces.Workspace(
        entity, project, name="Grokking", sections=sections, settings=settings, runset_settings=runs
    )
