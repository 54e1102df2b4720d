import os
from functools import cache

import torch

# torch compiles a bfloat16 product for each shape, and two caches keep the last 1,024. A batch's shapes
# seldom repeat, so they would hold a gigabyte for nothing.
for _variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_variable, "128")


@cache
def matmul_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the processor has instructions for it, which make large products much faster."""
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32
