"""The back end that runs any encoder in torch: on a GPU, in bfloat16, or in float32."""

from collections.abc import Sequence

import torch

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.text.subword_tokenizer import Description
from learningmachine.encoders.torch_models import build_encoder, run_encoder
from learningmachine.layers.blocks import has_bfloat16


class TorchBackend:
    """Runs an encoder's torch module. In float32 on a CPU, it shares the memory of `weights`."""

    calls_at_once = 1

    def __init__(
        self,
        description: Description,
        weights: Arrays,
        depth: int | None,
        device: str,
        *,
        bfloat16: bool,
    ) -> None:
        with torch.random.fork_rng(devices=[]):
            module = build_encoder(description, depth)
        tensors = {name: torch.from_numpy(weights[name]) for name in module.state_dict()}
        module.load_state_dict(tensors, assign=True)
        self._device = torch.device(device)
        # Where it is emulated, bfloat16 is far slower than float32, whose answers are nearly its.
        self._bfloat16 = bfloat16 and has_bfloat16(self._device)
        self._module = module.requires_grad_(False).eval().to(self._device)
        if self._bfloat16:
            for part in module.modules():
                if isinstance(part, torch.nn.Linear):
                    part.bfloat16()
        self.pieces_at_once = 2048 if self._device.type == "cpu" else 32_768

    @torch.inference_mode()
    def run(self, ids: Array, types: Array, blocks: Sequence[int]) -> list[Array]:
        pieces, kinds = (torch.from_numpy(array).to(self._device) for array in (ids, types))
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            outputs = run_encoder(self._module, pieces, kinds, None, blocks)
        return [output.float().numpy(force=True) for output in outputs]


def has_bfloat16_on(device: str) -> bool:
    """Return whether the device of this name computes in bfloat16 without emulating it."""
    return has_bfloat16(torch.device(device))
