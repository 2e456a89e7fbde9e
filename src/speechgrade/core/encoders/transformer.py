"""The positional convolutions and the transformer layers of HuBERT, WavLM, data2vec-audio and wav2vec 2.0."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from speechgrade.core.encoders.kernels import Hardware, Linear, Norm, attention, convolution, drop
from speechgrade.core.encoders.layout import Layout
from speechgrade.core.encoders.spec import WINDOW_FRAMES
from speechgrade.core.encoders.weights import Weights


class Positions:
    def __init__(self, config: dict[str, Any], weights: Weights, hardware: Hardware) -> None:
        name = "encoder.pos_conv_embed"
        self.stacked = config["model_type"] == "data2vec-audio"
        if self.stacked:
            pairs = [weights.pair(f"{name}.layers.{index}.conv") for index in range(config["num_conv_pos_embeddings"])]
        else:
            weight = torch._weight_norm(weights[f"{name}.conv.weight_v"], weights[f"{name}.conv.weight_g"], 2)
            pairs = [(weight, weights[f"{name}.conv.bias"])]
        self.width = pairs[0][0].shape[2]
        groups = config["num_conv_pos_embedding_groups"]
        self.convs = [convolution(*pair, hardware, gelu=not self.stacked, groups=groups) for pair in pairs]

    def __call__(self, x: Tensor, real: Tensor | None) -> Tensor:
        frames = x.shape[1]
        # Padded here, because oneDNN's own padding makes it slow to build and to run for so wide a kernel. The spare
        # zeros change nothing, and save building a kernel for every length.
        padding = (0, 0, self.width // 2, (self.width - 1) // 2 + -frames % (4 if frames <= 64 else 16))
        for conv in self.convs:
            x = conv(F.pad(x if real is None else x * real[..., None], padding))[:, :frames].float()
            if self.stacked:
                x = F.gelu(F.layer_norm(x, x.shape[-1:]))
        return x


class RelativeBias:
    """WavLM's attention bias for the distance between two frames, which all layers share."""

    def __init__(self, config: dict[str, Any], weights: Weights, hardware: Hardware) -> None:
        half = config["num_buckets"] // 2
        exact = half // 2
        offsets = torch.arange(1 - WINDOW_FRAMES, WINDOW_FRAMES)
        distance = offsets.abs()
        # Near frames have a bucket each. Beyond them the buckets widen logarithmically.
        reach = torch.log(distance.clamp(min=1).float() / exact) / math.log(config["max_bucket_distance"] / exact)
        far = (exact + reach * (half - exact)).long().clamp(max=half - 1)
        buckets = (offsets > 0) * half + torch.where(distance < exact, distance, far)
        table = weights["encoder.layers.0.attention.rel_attn_embed.weight"]
        self.by_offset = table[buckets].T.contiguous().to(hardware.device)

    def __call__(self, frames: int) -> Tensor:
        """(heads, query, key)"""
        return self.by_offset[:, WINDOW_FRAMES - frames : WINDOW_FRAMES + frames - 1].unfold(1, frames, 1).flip(1)


class Dropout(NamedTuple):
    """Rates, as a checkpoint's settings name them."""

    attention: float = 0
    hidden: float = 0
    activation: float = 0


class Layer:
    def __init__(
        self,
        index: int,
        config: dict[str, Any],
        weights: Weights,
        hardware: Hardware,
        bias: RelativeBias | None,
        dropout: Dropout,
    ) -> None:
        name, eps = f"encoder.layers.{index}", config["layer_norm_eps"]
        self.heads, self.hidden, self.bias = config["num_attention_heads"], config["hidden_size"], bias
        self.norm_first, self.dropout = norm_first(config), dropout
        projections = [weights.pair(f"{name}.attention.{part}_proj") for part in "qkv"]
        # The keys' bias moves all of a query's logits alike, so softmax ignores it. Nothing holds it back in training,
        # and it can grow large enough to round away the keys themselves.
        projections[1] = projections[1][0], 0 * projections[1][1]
        if bias:
            projections.append(self._gate_projection(*weights.pair(f"{name}.attention.gru_rel_pos_linear")))
            self.gate_scale = weights[f"{name}.attention.gru_rel_pos_const"].flatten().to(hardware.device)
        self.qkv = Linear(torch.cat([w for w, _ in projections]), torch.cat([b for _, b in projections]), hardware)
        self.out = Linear(*weights.pair(f"{name}.attention.out_proj"), hardware)
        self.expand = Linear(*weights.pair(f"{name}.feed_forward.intermediate_dense"), hardware, gelu=True)
        self.contract = Linear(*weights.pair(f"{name}.feed_forward.output_dense"), hardware)
        self.attention_norm = Norm(*weights.pair(f"{name}.layer_norm"), hardware, eps)
        self.final_norm = Norm(*weights.pair(f"{name}.final_layer_norm"), hardware, eps)

    def __call__(self, x: Tensor, layout: Layout) -> Tensor:
        attended = layout.apart(partial(self._attend, layout), layout.by_row(self._project, x))
        return layout.by_row(self._after_attention, x, attended)

    def _project(self, x: Tensor) -> Tensor:
        return self.qkv(self.attention_norm(x) if self.norm_first else x)

    def _after_attention(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + drop(self.out(attended), self.dropout.hidden)
        if self.norm_first:
            return x + self._feed_forward(self.final_norm(x))
        x = self.attention_norm(x)
        return self.final_norm(x + self._feed_forward(x))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return drop(self.contract(drop(self.expand(x), self.dropout.activation)), self.dropout.hidden)

    def _gate_projection(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """WavLM's two gates a head are linear in the layer's input, so they are more columns of the same product."""
        weight, bias = weight.view(2, 4, -1).sum(1), bias.view(2, 4).sum(1)
        return torch.block_diag(*[weight] * self.heads), bias.repeat(self.heads)

    def _attend(self, layout: Layout, x: Tensor, real: Tensor | None) -> Tensor:
        query, key, value = x[..., : 3 * self.hidden].unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mask = None if real is None else real[:, None, None]
        if self.bias:
            update, reset = x[..., 3 * self.hidden :].float().unflatten(2, (-1, 2)).sigmoid().unbind(-1)
            gate = update * (reset * self.gate_scale - 1) + 2
            bias = (gate.transpose(1, 2)[..., None] * self.bias(x.shape[1])).to(x.dtype)
            mask = bias if mask is None else bias.masked_fill_(~mask, -math.inf)
        return attention(query, key, value, mask, layout.hardware, layout.crew, self.dropout.attention)


def norm_first(config: dict[str, Any]) -> bool:
    return config["model_type"] != "data2vec-audio" and bool(config["do_stable_layer_norm"])
