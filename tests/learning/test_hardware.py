import pytest
import torch
from threadpoolctl import threadpool_info

from rllib_evo.learning.hardware import Hardware, threads_for


@pytest.mark.parametrize(
    ("capabilities", "precision", "dtype"),
    [
        ({"avx2": True}, "auto", torch.float32),
        ({"avx512_bf16": True}, "auto", torch.bfloat16),
        ({"amx_bf16": True}, "auto", torch.bfloat16),
        ({"amx_bf16": True}, "float32", torch.float32),
        ({}, "bfloat16", torch.bfloat16),
    ],
)
def test_bfloat16_is_automatic_only_where_the_cpu_has_it(monkeypatch, capabilities, precision, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert Hardware.choose(use_gpu=False, precision=precision) == Hardware("cpu", dtype)


def test_threads_follow_the_cpus_reserved_and_are_put_back():
    with threads_for(2):
        with threads_for(0.5):
            assert {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())} == {1}
        assert torch.get_num_threads() == 2
