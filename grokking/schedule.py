"""Which steps get a record."""


def is_record(step: int, every: int) -> bool:
    """Every `every` steps, with the gap doubling whenever it can while staying within 1% of the step."""
    gap = every
    while 2 * gap * 101 <= step:
        gap *= 2
    return step % gap == 0
