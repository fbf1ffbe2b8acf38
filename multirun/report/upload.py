"""The report's figures and tables as one W&B run."""

import io

from PIL import Image

from grokking.config import Node
from grokking.multirun.report.build import Report
from grokking.multirun.tracking.feed import LEAN, choose_mode, logged_settings, upload_command


def upload(report: Report) -> str:
    """Joins the project and group of the sweep's runs. Returns where it went. Call it after `report.write`."""
    import wandb

    settings = logged_settings(report.out)
    mode = choose_mode(settings.pop("mode"))
    options: Node = {"name": "report", "job_type": "report", "dir": report.out, "mode": mode, "reinit": "create_new"}
    with wandb.init(**settings, **options, settings=wandb.Settings(**LEAN)) as run:
        tables = {"overview": report.overview, "verdicts": report.verdicts()}
        tables |= {figure.name: figure.table for figure in report.figures if figure.table is not None}
        content: dict[str, object] = {name: wandb.Table(dataframe=table.astype(str)) for name, table in tables.items()}
        for figure in report.figures:
            if figure.plots:
                content[figure.name] = wandb.Image(
                    Image.open(io.BytesIO(report.images[figure.name])), caption=figure.title
                )
        run.log(content)
        return (
            f"Uploaded: {run.url}"
            if mode == "online"
            else f"W&B logged offline. To upload: {upload_command(report.out)}"
        )
