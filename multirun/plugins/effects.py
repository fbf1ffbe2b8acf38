"""Whether a job's schedules and groups change anything in it. A sweep needs only one job in which they do."""

from grokking.config import Config


def follows_nothing(of: str, config: Config) -> bool:
    """A sweep's control goes without the schedule of an intervention that it lacks."""
    if of == "lam":
        return not config.intervention
    owner = of.split(".")[-2:-1]
    return bool(owner) and owner[0] not in (*config.intervention, *config.curriculum, "optimizer")


def of_numbers(config: Config) -> dict[str, bool]:
    """For the keys whose effect depends on another's value, whether they have one."""
    found, moved = {}, set[str]()
    for name, node in config.schedule.items():
        starts = _starts(str(node.get("of")), config)
        is_flat = bool(starts) and all(at == node.get("final") and key not in moved for key, at in starts.items())
        found[f"schedule.{name}.final"] = not is_flat
        moved.update(() if is_flat else starts)
    if any(group.wd_scale not in (None, 1) for group in config.groups):
        found["groups.wd_scale"] = bool(config.wd) or "wd" in moved
    return found


def _starts(of: str, config: Config) -> dict[str, object]:
    """The configured value of each number that a schedule follows, as far as the config spells it out."""
    if of in ("lr", "wd", "clip"):
        return {of: getattr(config, of)}
    owner, _, option = of.rpartition(".")
    return {
        f"{path}.{option}": node.get(option, NotImplemented)
        for group, path, node in config.nodes()
        if owner in (path, path.removeprefix("intervention."))
        or (of == "lam" and group == "intervention" and of in node)
    }
