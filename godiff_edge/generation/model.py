"""A latent diffusion model, and the way in and out of it for words, boxes and pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, DDPMScheduler
from pydantic import BaseModel
from torch import Tensor

from godiff_edge.data.letterbox import resize
from godiff_edge.data.records import Image
from godiff_edge.errors import UserError
from godiff_edge.generation.denoiser import Denoiser


class Layout(BaseModel):
    """What one image is to show."""

    prompt: str
    phrases: list[str] = []
    boxes: list[tuple[float, float, float, float]] = []  # Per phrase: x1, y1, x2, y2 in 0..1.

    def sides(self, height: int, width: int) -> list[float]:
        """Per box, the side of a square with its area, on a grid of that size."""
        return [((x2 - x1) * width * (y2 - y1) * height) ** 0.5 for x1, y1, x2, y2 in self.boxes]

    def paint(self, values: Sequence[float], height: int, width: int) -> Tensor:
        """[1, height, width]: the highest value among the boxes that touch each cell, and 0 outside them."""
        canvas = np.zeros((1, height, width), np.float32)
        for (x1, y1, x2, y2), value in zip(self.boxes, values, strict=True):
            rows = slice(int(y1 * height), int(np.ceil(y2 * height)))
            cells = canvas[0, rows, int(x1 * width) : int(np.ceil(x2 * width))]
            np.maximum(cells, value, out=cells)
        return torch.from_numpy(canvas)


@dataclass
class DiffusionModel:
    denoiser: Denoiser
    vae: AutoencoderKL
    text_encoder: Any
    tokenizer: Any
    scheduler_config: dict[str, Any]

    def __post_init__(self) -> None:
        self.noising = DDPMScheduler.from_config(self.scheduler_config)
        self.cell = 2 ** (len(self.vae.config.block_out_channels) - 1)  # Pixels per latent cell.
        for part in (self.denoiser, self.vae, self.text_encoder):
            part.eval().requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return self.vae.device

    def place(self, device: torch.device, dtype: torch.dtype) -> None:
        self.denoiser.to(device)
        self.text_encoder.to(device, dtype)
        # diffusers' own `to` warns of FP32 modules even where a model has none.
        torch.nn.Module.to(self.vae, device, dtype)
        torch.nn.Module.to(self.denoiser.unet, dtype)

    def latent_size(self, image: Image, resolution: int) -> tuple[int, int]:
        """Height and width in cells: the frame's proportions, at the area of a square of `resolution`."""
        height, width = image.shape[:2]
        scale = resolution / (height * width) ** 0.5 / self.cell
        return max(1, round(height * scale)), max(1, round(width * scale))

    def encode_images(self, images: Sequence[Image], size: tuple[int, int]) -> Tensor:
        pixels = np.stack([resize(image, size[1] * self.cell, size[0] * self.cell) for image in images])
        batch = torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2) / 127.5 - 1
        return (
            self.vae.encode(batch.to(self.vae.dtype)).latent_dist.mode().float()
            * self.vae.config.scaling_factor
        )

    def decode_images(self, latents: Tensor) -> list[Image]:
        pixels = self.vae.decode((latents / self.vae.config.scaling_factor).to(self.vae.dtype)).sample.float()
        if not pixels.isfinite().all():
            raise UserError(f"The generator overflowed in {self.vae.dtype}. Try --set precision=fp32.")
        return list(
            (pixels * 127.5 + 127.5)
            .round()
            .clamp(0, 255)
            .byte()
            .permute(0, 2, 3, 1)
            .contiguous()
            .cpu()
            .numpy()
        )

    def encode_prompts(self, prompts: Sequence[str]) -> Tensor:
        """[B, tokens, C]"""
        return self._encode(prompts, "max_length", "last_hidden_state")

    def encode_objects(self, layouts: Sequence[Layout], slots: int) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes [B, slots, 4], which slots hold an object [B, slots], and phrases [B, slots, C]."""
        counts = torch.tensor([len(layout.boxes) for layout in layouts], device=self.device)
        present = torch.arange(slots, device=self.device) < counts[:, None]
        boxes = torch.zeros(len(layouts), slots, 4, device=self.device)
        phrases = boxes.new_zeros(len(layouts), slots, self.text_encoder.config.hidden_size)
        if texts := [phrase for layout in layouts for phrase in layout.phrases]:
            boxes[present] = boxes.new_tensor([box for layout in layouts for box in layout.boxes])
            phrases[present] = self._encode(texts, "longest", "pooler_output")
        return boxes, present.float(), phrases

    def _encode(self, texts: Sequence[str], padding: str, output: str) -> Tensor:
        row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        length = self.text_encoder.config.max_position_embeddings
        ids = self.tokenizer(list(row_of), padding=padding, max_length=length, truncation=True).input_ids
        encoded = self.text_encoder(torch.tensor(ids, device=self.device))[output]
        return encoded[[row_of[text] for text in texts]].float()
