"""What the process that forks the commands imports for them."""

import gc
from importlib import import_module

MODULES = (
    "matchtree_core.http.server",
    "matchtree_feature_server.app",
    "matchtree_service.app",
    "matchtree_trainer.run",
    "tests.support.servers",
    "torch._dynamo",  # Every optimiser imports it.
)

gc.disable()
for name in MODULES:
    import_module(name)
import_module("matchtree_core.search.plain").summed([])  # Numba sets itself up for its first kernel.
import_module("matchtree_core.models.lexicon").common_words("english")
gc.freeze()  # Or each command's collections would walk all of it, and so copy its memory.
gc.enable()
