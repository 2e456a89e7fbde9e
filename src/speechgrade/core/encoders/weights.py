"""A checkpoint's tensors, under the names of transformers' bare model."""

import torch
from safetensors.torch import load_file
from torch import Tensor

from speechgrade.core.encoders.checkpoint import Checkpoint
from speechgrade.core.errors import EncoderError

# A checkpoint with a head, for CTC or pretraining, holds the encoder under one of these.
PREFIXES = ("hubert.", "wavlm.", "wav2vec2.", "data2vec_audio.")


class Weights:
    def __init__(self, name: str, tensors: dict[str, Tensor]) -> None:
        self.name, self.tensors = name, tensors

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Weights:
        tensors: dict[str, Tensor] = {}
        for path in filter(None, [*checkpoint.weight_files, checkpoint.trained]):
            try:
                if path.suffix == ".safetensors":
                    found = load_file(path)
                else:
                    found = torch.load(path, map_location="cpu", weights_only=True)
            except Exception as error:  # Each format has its own errors.
                raise EncoderError(f"{path} cannot be loaded as plain weights ({type(error).__name__}).") from None
            for key, tensor in found.items():
                key = key.split(".", 1)[1] if key.startswith(PREFIXES) else key
                key = key.replace("parametrizations.weight.original0", "weight_g")
                tensors[key.replace("parametrizations.weight.original1", "weight_v")] = tensor
        return cls(checkpoint.name, tensors)

    def __getitem__(self, key: str) -> Tensor:
        if key not in self.tensors:
            raise EncoderError(f"Encoder {self.name} has no weights for {key}, which its config.json calls for.")
        # A copy, so that the file is not kept mapped and cannot change under a running encoder.
        return self.tensors[key].to(torch.float32, copy=not self.tensors[key].requires_grad)

    def pair(self, module: str) -> tuple[Tensor, Tensor]:
        return self[f"{module}.weight"], self[f"{module}.bias"]
