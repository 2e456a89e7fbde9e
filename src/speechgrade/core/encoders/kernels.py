"""Matrix products with their weights laid out once. Activations are (frames, channels) throughout.

On x86 these call oneDNN, which fuses the activation and, on AMD, is twice as fast as the BLAS behind `F.linear`.
"""

import math
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from speechgrade.core.encoders.crew import Hands
from speechgrade.core.encoders.spec import Precision

# From this many frames, oneDNN on one head at a time beats torch's fused attention.
BY_HEAD_FROM = 144
# With AVX2 alone, a fused activation slows oneDNN's matrix product by a third.
FUSED = torch.backends.cpu.get_cpu_capability() == "AVX512"


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of the large products. Residuals, norms and the first convolution are always float32."""
    onednn: bool
    padded: bool
    """Whether the work is laid out for a GPU: masked batches in place of loops, and convolutions as products."""

    @property
    def full(self) -> Hardware:
        """For steps so small that reduced precision would add its error and save no time."""
        return replace(self, dtype=torch.float32)

    @classmethod
    def choose(cls, device: torch.device, precision: Precision) -> Hardware:
        if device.type != "cpu":
            reduced = precision == "fast" and device.type == "cuda"
            return cls(device, torch.float16 if reduced else torch.float32, onednn=False, padded=True)
        onednn = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
        # Without the instructions, bfloat16 is emulated and slower than float32.
        reduced = precision == "fast" and onednn and torch.cpu._is_avx512_bf16_supported()
        return cls(device, torch.bfloat16 if reduced else torch.float32, onednn, padded=False)


def _activation(gelu: bool) -> tuple[str, list[float], str]:
    return ("gelu", [], "none") if gelu else ("none", [], "")


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, *_activation(gelu))
    return y


class Linear:
    def __init__(self, weight: Tensor, bias: Tensor, hardware: Hardware, *, gelu: bool = False) -> None:
        self.dtype, self.onednn, self.gelu = hardware.dtype, hardware.onednn, gelu
        self.weight, self.bias = weight.to(hardware.device, self.dtype), bias.to(hardware.device, self.dtype)
        if self.onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 256)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.onednn and FUSED:
            return _product(x, self.weight, self.bias, gelu=self.gelu)
        y = (_product if self.onednn else F.linear)(x, self.weight, self.bias)
        return F.gelu(y) if self.gelu else y


def convolution(
    weight: Tensor, bias: Tensor | None, hardware: Hardware, *, gelu: bool, stride: int = 1, groups: int = 1
) -> Callable[[Tensor], Tensor]:
    """Over time, with no padding, of (batch, frames, channels)."""
    bias = None if bias is None else bias.to(hardware.device, hardware.dtype)
    return (PatchConv if hardware.padded else Conv)(weight, bias, hardware, gelu, stride, groups)


class Conv:
    def __init__(
        self, weight: Tensor, bias: Tensor | None, hardware: Hardware, gelu: bool, stride: int, groups: int
    ) -> None:
        self.dtype, self.onednn, self.gelu = hardware.dtype, hardware.onednn, gelu
        self.bias, self.stride, self.groups = bias, [1, stride], groups
        # As an image one pixel high: only 2-D convolutions keep channels last.
        self.weight = weight[:, :, None].to(hardware.device, self.dtype, memory_format=torch.channels_last)
        if self.onednn:
            # Its layout depends on the length, and changing it in each call takes a hundred times the convolution.
            pack = torch.ops.mkldnn._reorder_convolution_weight
            self.packed = lru_cache(maxsize=4)(partial(pack, self.weight, [0, 0], self.stride, [1, 1], groups))

    def __call__(self, x: Tensor) -> Tensor:
        image = x.to(self.dtype)[:, None].permute(0, 3, 1, 2)
        if self.onednn:
            # The frontend has four lengths. The grouped convolution has a hundred, and one layout serves them.
            weight = self.packed((1, x.shape[2], 1, x.shape[1] if self.groups == 1 else 256))
            y: Tensor = torch.ops.mkldnn._convolution_pointwise(
                image, weight, self.bias, [0, 0], self.stride, [1, 1], self.groups, *_activation(self.gelu)
            )
        else:
            y = F.conv2d(image, self.weight, self.bias, self.stride, groups=self.groups)
            y = F.gelu(y) if self.gelu else y
        return y.permute(0, 2, 3, 1)[:, 0]


class PatchConv:
    """As one product with patches of frames. cuDNN plans anew for each length, and is slow on groups."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, hardware: Hardware, gelu: bool, stride: int, groups: int
    ) -> None:
        self.bias, self.gelu, self.stride, self.width = bias, gelu, stride, weight.shape[2]
        # A wide kernel's patches overlap almost wholly, so each is made a little wider and serves several frames.
        self.served = min(max(self.width // 4, 1), 8)
        extra = (self.served - 1) * stride
        weight = weight.to(hardware.device, hardware.dtype).unflatten(0, (groups, -1))
        shifted = torch.stack([F.pad(weight, (shift, extra - shift)) for shift in range(0, extra + 1, stride)])
        # (groups, patch frames x inputs, served frames x outputs)
        self.weight = shifted.permute(1, 4, 3, 0, 2).flatten(3).flatten(1, 2).contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        frames, groups = (x.shape[1] - self.width) // self.stride + 1, len(self.weight)
        x = x.to(self.weight.dtype)
        if spare := -frames % self.served:
            x = F.pad(x, (0, 0, 0, spare * self.stride))
        step = self.served * self.stride
        grouped = x.unflatten(2, (groups, -1)).permute(2, 0, 1, 3).contiguous()
        patches = grouped.unfold(2, self.width + step - self.stride, step).mT.flatten(3).flatten(1, 2)
        y = torch.bmm(patches, self.weight).view(groups, len(x), frames + spare, -1)
        y = y[:, :, :frames].permute(1, 2, 0, 3).flatten(2)
        y = y if self.bias is None else y + self.bias
        return F.gelu(y) if self.gelu else y


class Norm:
    def __init__(self, weight: Tensor, bias: Tensor, hardware: Hardware, eps: float = 1e-5) -> None:
        self.weight, self.bias, self.eps = weight.to(hardware.device), bias.to(hardware.device), eps

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x.float(), self.weight.shape, self.weight, self.bias, self.eps)


def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, hardware: Hardware, crew: Hands, dropout: float
) -> Tensor:
    """From (recordings, heads, frames, size) to (recordings, frames, heads x size)."""
    if dropout and query.device.type == "cpu":
        # torch has no fused kernel for this, and its own draws would be a tenth of a training step.
        with torch.autocast("cpu", enabled=False):
            logits = (query.float() * query.shape[3] ** -0.5) @ key.float().mT
            if mask is not None:
                logits = logits.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else logits + mask
            return (drop(logits.softmax(3), dropout) @ value.float()).to(query.dtype).transpose(1, 2).flatten(2)
    if not hardware.onednn or query.shape[2] < BY_HEAD_FROM:
        return F.scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2).flatten(2)

    def head(index: int) -> Tensor:
        # In float32, since logits can reach the hundreds. With gaps between rows, oneDNN is a thousand times slower.
        q, k, v = (part[0, index].float().contiguous() for part in (query, key, value))
        logits = _product(q * q.shape[1] ** -0.5, k)
        return _product((logits if mask is None else logits.add_(mask[0, index])).softmax(1), v.T)

    return torch.cat(crew.share(head, range(query.shape[1])), dim=1).to(query.dtype)[None]


def drop(x: Tensor, rate: float) -> Tensor:
    """Dropout. A CPU draws its random numbers one at a time, so there each is cut into four."""
    if not rate or x.device.type != "cpu":
        return F.dropout(x, rate)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: x.numel()].view(x.shape) >= round(rate * 2**16) - 2**15
    return x * kept.view(torch.uint8).to(x.dtype).div_(1 - rate)
