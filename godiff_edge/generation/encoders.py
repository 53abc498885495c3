"""Image encoders for the tagger, the object filter and CMMD: open_clip, or DINOv2."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from more_itertools import chunked
from PIL import ImageOps
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from godiff_edge.data.records import Image
from godiff_edge.errors import UserError
from godiff_edge.generation.loading import loading
from godiff_edge.generation.recipe import DEFAULT_CLIP, Encoder

_BATCH = 32
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class ImageEncoder:
    def __init__(self, spec: Encoder, device: torch.device, dtype: torch.dtype, option: str) -> None:
        """`option` is how a user names another model."""
        self.spec, self.device, self.dtype = spec, device, dtype
        with loading(f"the {spec.kind} encoder", spec.model, option):
            if spec.kind == "open_clip":
                import open_clip

                self._clip_name = ("local-dir:" if Path(spec.model).is_dir() else "hf-hub:") + spec.model
                self.model = open_clip.create_model_from_pretrained(
                    self._clip_name,
                    force_image_size=spec.side,
                    # OpenAI's weights need it, and for a hub name open_clip does not check that.
                    force_quick_gelu=spec.model == DEFAULT_CLIP,
                    return_transform=False,
                )
                config = open_clip.get_model_preprocess_cfg(self.model)
                self.side, statistics = int(np.min(config["size"])), (config["mean"], config["std"])
            else:
                from transformers import AutoModel

                self.model = AutoModel.from_pretrained(spec.model)
                self.side, statistics = spec.side or 224, _IMAGENET
        self.model.to(device).eval()
        self.mean, self.std = (
            torch.tensor(values, device=device)[:, None, None] * 255 for values in statistics
        )

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def centre_square(self, image: Image) -> Image:
        """A whole frame as CLIP and CMMD take it."""
        return np.asarray(
            ImageOps.fit(PIL.Image.fromarray(image), (self.side,) * 2, PIL.Image.Resampling.BICUBIC)
        )

    def embed(self, squares: Sequence[Image]) -> Tensor:
        """Unit vectors [n, C] on the CPU, of one or more images of `side` by `side`."""
        if self.spec.kind == "open_clip":
            return normalize(self._run(self.model.encode_image, squares))
        return normalize(self._run(lambda pixels: self.model(pixels).pooler_output, squares))

    def embed_patches(self, squares: Sequence[Image]) -> Tensor:
        """[n, 25, C]: a 5 by 5 grid, from a quarter of the way up, where features are still local."""
        return self._run(lambda x: adaptive_avg_pool2d(self._early_features(x), 5).flatten(2).mT, squares)

    def _early_features(self, pixels: Tensor) -> Tensor:
        if self.spec.kind == "open_clip":
            visual = self.model.visual
            options = {"indices": [max(0, self._clip_depth() // 4 - 1)], "stop_early": True}
            return visual.forward_intermediates(pixels, intermediates_only=True, **options)[
                "image_intermediates"
            ][0]
        tokens, layers = self.model.embeddings(pixels), self.model.encoder.layer
        for layer in layers[: max(1, len(layers) // 4)]:
            tokens = layer(tokens)
        grid = self.side // self.model.config.patch_size
        return tokens[:, -grid * grid :].mT.unflatten(2, (grid, grid))

    def _clip_depth(self) -> int:
        if not hasattr(self.model.visual, "transformer"):
            raise UserError(
                f"Comparing patches needs one of open_clip's own ViTs, and '{self.spec.model}' is none."
            )
        return len(self.model.visual.transformer.resblocks)

    @torch.inference_mode()
    def _run(self, network: Callable[[Tensor], Tensor], squares: Sequence[Image]) -> Tensor:
        outputs = []
        for batch in chunked(squares, _BATCH):
            pixels = torch.from_numpy(np.stack(batch)).to(self.device).permute(0, 3, 1, 2)
            with self._autocast():
                outputs.append(network((pixels - self.mean) / self.std).float().cpu())
        return torch.cat(outputs)

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        import open_clip

        tokens = open_clip.get_tokenizer(self._clip_name)(list(texts)).to(self.device)
        with self._autocast():
            return normalize(self.model.encode_text(tokens).float()).cpu()
