"""What the process that the stages are forked from imports."""

import atexit
import gc
import os
from importlib import import_module

gc.disable()
for name in ("validate", "retrieve", "compare", "embed", "report"):
    import_module(f"speechgrade.stages.{name}")
import_module("speechgrade.platform.mlflow")
import_module("feast.infra.offline_stores.duckdb")
gc.freeze()
gc.enable()
# It holds nothing that needs saving, and whoever reads the flow's output would wait for it to unload them.
atexit.register(os._exit, 0)
