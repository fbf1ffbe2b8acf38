"""What a command asks for."""

from dataclasses import dataclass

from grokking.config import Config, Node


@dataclass
class Request:
    configs: list[Config]
    launcher: Node  # The `_target_` of a pool, and its options.
    experiments: list[str]
    blocks: list[str]  # The name of each config's block.
