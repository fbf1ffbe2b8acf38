"""Choosing devices, against a mocked driver."""

import os

import pytest
import torch

from grokking import randomness
from grokking.backend.devices import cores, devices, notice
from grokking.errors import UserError


@pytest.fixture
def driver(monkeypatch):
    """GPUs of these generations, which NVML counts whether or not CUDA can start."""

    def install(*generations, too_old=False, built_for=("sm_75", "sm_80", "sm_90", "compute_90")):
        def start(*_):
            if too_old:
                raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update")

        def count():
            return 0 if os.environ.get("CUDA_VISIBLE_DEVICES") == "" else len(generations)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, mock in {
            "device_count": count,
            "is_available": lambda: count() > 0,
            "init": start,
            "get_rng_state_all": start,
            "get_arch_list": lambda: list(built_for),
            "get_device_capability": lambda gpu: (generations[torch.device(gpu).index], 0),
            "get_device_name": lambda gpu: "Tesla V100",
        }.items():
            monkeypatch.setattr(torch.cuda, name, mock)

    return install


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_driver_that_is_too_old_leaves_the_cpu_to_train(driver, train, capsys, device):
    driver(9, too_old=True)
    assert list(train(f"device={device}", "steps=2").runs.steps) == [2]
    told = [line for line in capsys.readouterr().out.splitlines() if "NVIDIA" in line]
    assert len(told) == (device == "auto")
    assert all("too old (found version 11040)" in line and "Update the GPU's driver" in line for line in told)
    assert "CUDA_VISIBLE_DEVICES" not in os.environ


def test_a_gpu_that_is_asked_for_is_refused_with_the_cause(driver):
    driver(9, too_old=True)
    with pytest.raises(UserError, match="too old"):
        devices("cuda")
    driver(9)
    with pytest.raises(UserError, match="sees 1 GPUs"):
        devices("cuda:1")


def test_only_gpus_that_torch_has_kernels_for_are_used(driver):
    driver(8, 7, 12)
    assert devices("auto") == devices("cuda") == ["cuda:0", "cuda:2"]
    assert devices("cuda:2") == ["cuda:2"]
    assert "no kernels for the Tesla V100" in notice("auto")
    driver(6)
    assert devices("auto") == ["cpu"] * cores()
    driver(6, built_for=["gfx90a"])
    assert (devices("auto"), notice("auto")) == (["cuda:0"], None)


def test_mps_is_announced_as_untested():
    assert "untested" in notice("mps")


def test_probes_and_hooks_that_draw_on_a_gpu_are_seeded_and_leave_no_trace(monkeypatch):
    there = torch.Generator().manual_seed(1)
    for name, mock in ("is_initialized", lambda: True), ("current_device", lambda: 0), ("default_generators", [there]):
        monkeypatch.setattr(torch.cuda, name, mock)
    with randomness.seeded_with(7):
        assert there.initial_seed() == 7
    assert there.initial_seed() == 1
