"""Models as Relax modules, through TVM's own front ends. All but MiniLM have random weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

Model = tuple[Any, list[np.ndarray]]


def from_torch(network: nn.Module, *shape: int) -> Model:
    from tvm.relax.frontend.torch import from_exported_program

    x = torch.randn(shape)
    with torch.no_grad():
        program = torch.export.export(network.eval(), (x,))
    return from_exported_program(program, unwrap_unit_return_tuple=True), [x.numpy()]


class _HiddenState(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x).last_hidden_state


def swin(pixels: int, **config: Any) -> Model:
    from transformers import SwinConfig, SwinModel

    torch.manual_seed(0)
    model = SwinModel(SwinConfig(image_size=pixels, attn_implementation="eager", **config), False)
    return from_torch(_HiddenState(model), 1, 3, pixels, pixels)


def vit() -> Model:
    from transformers import ViTConfig, ViTModel

    torch.manual_seed(0)
    config = ViTConfig(
        hidden_size=192, num_attention_heads=3, intermediate_size=768, attn_implementation="eager"
    )
    return from_torch(_HiddenState(ViTModel(config, False)), 1, 3, 224, 224)


class _ShuffleBlock(nn.Module):
    """Half of the channels pass through a branch, and are then dealt among the others."""

    def __init__(self, half: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *(nn.Conv2d(half, half, 1), nn.ReLU()),
            nn.Conv2d(half, half, 3, padding=1, groups=half),
            *(nn.Conv2d(half, half, 1), nn.ReLU()),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kept, changed = x.chunk(2, dim=1)
        both = torch.cat([kept, self.branch(changed)], dim=1)
        return both.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


def shuffle_net(channels: int = 116, pixels: int = 28, blocks: int = 8) -> Model:
    torch.manual_seed(0)
    layers = [_ShuffleBlock(channels // 2) for _ in range(blocks)]
    return from_torch(nn.Sequential(nn.Conv2d(3, channels, 1), *layers), 1, 3, pixels, pixels)


def mini_lm() -> Model:
    import onnx
    from huggingface_hub import hf_hub_download
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    shapes = {given.name: [1, 128] for given in model.graph.input}
    return from_onnx(model, shapes), [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


MODELS: dict[str, Callable[[], Model]] = {
    "Swin-T 224": partial(swin, 224),
    "Swin-T 256": partial(swin, 256),
    "ViT-Tiny": vit,
    "ShuffleNet-style": shuffle_net,
    "MiniLM-L6": mini_lm,
}
