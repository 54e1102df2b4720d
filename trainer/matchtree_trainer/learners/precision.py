from functools import cache

import torch


@cache
def matmul_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the processor has instructions for it, which make large products much faster."""
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32
