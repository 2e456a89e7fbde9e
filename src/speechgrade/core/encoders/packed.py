"""The forward pass that all supported encoders share. Many recordings go through each product as one matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechgrade.core.audio import Waveform
from speechgrade.core.encoders.checkpoint import Checkpoint
from speechgrade.core.encoders.crew import Crew, Hands
from speechgrade.core.encoders.frontend import Frontend
from speechgrade.core.encoders.kernels import Hardware, Linear, Norm
from speechgrade.core.encoders.layout import ROW_STEP, Layout
from speechgrade.core.encoders.transformer import Dropout, Layer, Positions, RelativeBias, norm_first
from speechgrade.core.encoders.weights import Weights

COMMON = {"conv_bias", "layer_norm_eps", "num_attention_heads", "num_conv_pos_embedding_groups"}
NORMS = {"do_stable_layer_norm", "feat_extract_norm"}
REQUIRED_SETTINGS = {
    "data2vec-audio": COMMON | {"num_conv_pos_embeddings"},
    "hubert": COMMON | NORMS,
    "wav2vec2": COMMON | NORMS,
    "wavlm": COMMON | NORMS | {"max_bucket_distance", "num_buckets"},
}


def covers(config: dict[str, Any]) -> bool:
    required = REQUIRED_SETTINGS.get(config.get("model_type", ""))
    return (
        required is not None
        and required <= config.keys()
        and config.get("hidden_act") == config.get("feat_extract_activation") == "gelu"
        and not config.get("conv_pos_batch_norm")
        and config.get("adapter_attn_dim") is None
    )


class Stack:
    """The transformer layers above layer `first`, as far as the last that is `wanted`."""

    def __init__(
        self,
        config: dict[str, Any],
        weights: Weights,
        first: int,
        wanted: Sequence[int],
        hardware: Hardware,
        crew: Hands,
        dropout: Dropout = Dropout(),  # noqa: B008 (a tuple)
    ) -> None:
        self.first, self.wanted, self.hardware, self.crew = first, list(wanted), hardware, crew
        bias = RelativeBias(config, weights, hardware) if config["model_type"] == "wavlm" else None
        self.layers = crew.share(
            lambda index: Layer(index, config, weights, hardware, bias, dropout), range(first, max(wanted))
        )

    def __call__(self, recordings: Sequence[Waveform], row_step: int = ROW_STEP) -> list[Tensor]:
        """Each recording's (layers, frames, hidden) states, given its frames at layer `first`."""
        layout = Layout([len(frames) for frames in recordings], self.hardware, self.crew, row_step)
        return self.states(layout.fill(torch.from_numpy(np.concatenate(recordings)).to(self.hardware.device)), layout)

    def states(self, x: Tensor, layout: Layout) -> list[Tensor]:
        states = {self.first: x}
        for number, layer in enumerate(self.layers, start=self.first + 1):
            x = layer(x, layout)
            if number in self.wanted:
                states[number] = x
        return layout.split(torch.stack([states[number] for number in self.wanted]))


class PackedNetwork:
    def __init__(self, checkpoint: Checkpoint, layers: Sequence[int], hardware: Hardware, crew: Crew) -> None:
        config, weights = checkpoint.config, Weights.load(checkpoint)
        eps = config["layer_norm_eps"]
        self.hardware, self.crew = hardware, crew
        self.frontend = Frontend(config, weights, hardware)
        normed = config["model_type"] != "hubert" or config.get("feat_proj_layer_norm", True)
        self.projection_norm = Norm(*weights.pair("feature_projection.layer_norm"), hardware, eps) if normed else None
        self.projection = Linear(*weights.pair("feature_projection.projection"), hardware.full)
        self.positions = Positions(config, weights, hardware)
        # A norm-first model applies this norm after its last layer, where `hidden_states` does not include it.
        self.norm = None if norm_first(config) else Norm(*weights.pair("encoder.layer_norm"), hardware, eps)
        self.stack = Stack(config, weights, 0, layers, hardware, crew)

    def __call__(self, waveforms: Sequence[Waveform]) -> list[Tensor]:
        lengths = [self.frontend.geometry.frames(len(waveform)) for waveform in waveforms]
        layout = Layout(lengths, self.hardware, self.crew)
        x = layout.fill(self.frontend(waveforms, self.crew))
        x = self.projection(self.projection_norm(x) if self.projection_norm else x)
        x = x + layout.apart(self.positions, x)
        return self.stack.states(self.norm(x) if self.norm else x, layout)
