"""transformers, one recording at a time, for configurations that the packed forward pass does not cover."""

import copy
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from speechgrade.core.audio import Waveform
from speechgrade.core.encoders.checkpoint import Checkpoint
from speechgrade.core.errors import EncoderError


class ReferenceNetwork:
    def __init__(self, checkpoint: Checkpoint, layers: Sequence[int], device: torch.device) -> None:
        from transformers import AutoModel

        try:
            model, report = AutoModel.from_pretrained(
                checkpoint.folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
            )
        except Exception as error:  # transformers lets each file format's own errors through.
            raise EncoderError(f"transformers cannot load encoder {checkpoint.name}: {error}") from None
        # transformers fills what is missing with random numbers. The mask embedding serves training alone.
        if missing := sorted(set(report["missing_keys"]) - {"masked_spec_embed"}):
            raise EncoderError(f"Encoder {checkpoint.name} has no weights for {', '.join(missing[:5])}.")
        # One more than is needed, since some models treat their last layer's output differently.
        del model.encoder.layers[max(layers) + 1 :]
        self.model, self.wanted, self.device = model.to(device).eval(), list(layers), device
        self.own = threading.local()

    def __call__(self, waveforms: Sequence[Waveform]) -> list[Tensor]:
        return [self._states(waveform) for waveform in waveforms]

    def _states(self, waveform: Waveform) -> Tensor:
        if not hasattr(self.own, "model"):
            # Some models remember the last recording's length, so each worker has its own. They share the weights.
            self.own.model = copy.deepcopy(self.model, {id(tensor): tensor for tensor in self.model.parameters()})
        states = self.own.model(
            torch.tensor(waveform, device=self.device)[None], output_hidden_states=True
        ).hidden_states
        return torch.cat([states[number] for number in self.wanted])
