"""Holds torch to true float32 and to our choice of kernels, whatever the program around it has asked for."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

backends: Any = torch.backends
# CUDA's convolutions round to 10 bits by default. The others do so, or to 7, once any code trades precision for speed.
ROUNDERS = (backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul)
SETTINGS: list[tuple[Any, str, object]] = [(each, "fp32_precision", "ieee") for each in ROUNDERS]
SETTINGS += [(backends.cudnn, "deterministic", True), (backends.cudnn, "benchmark", False)]

_lock, _undo, _inside = threading.Lock(), ExitStack(), 0


@contextmanager
def full_precision() -> Iterator[None]:
    """The settings are the whole process's. The first thread to come makes them, and the last to go restores them."""
    global _inside
    with _lock:
        if not _inside:
            for owner, name, value in SETTINGS:
                _undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            # cuDNN's attention plans anew for each length, which takes longer than the whole forward pass.
            _undo.callback(backends.cuda.enable_cudnn_sdp, backends.cuda.cudnn_sdp_enabled())
            backends.cuda.enable_cudnn_sdp(False)
        _inside += 1
    try:
        yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _undo.close()
