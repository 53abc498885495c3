import json
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
open_clip = pytest.importorskip("open_clip")

from safetensors.torch import save_file

from godiff_edge.generation.encoders import ImageEncoder
from godiff_edge.generation.recipe import DEFAULT_CLIP, KIND, GenerateRecipe
from godiff_edge.settings import load_settings


def test_the_default_clip_gives_patches_at_the_edit_recipes_size(tmp_path, monkeypatch):
    """On a narrow copy of its architecture, whose configuration says nothing of the activation."""
    listed = open_clip.get_pretrained_cfg("ViT-L-14-336", "openai")
    assert listed["hf_hub"].rstrip("/") == DEFAULT_CLIP and listed["quick_gelu"]
    config = open_clip.get_model_config("ViT-L-14-336")
    config["vision_cfg"] |= {"width": 16, "head_width": 16}
    config["text_cfg"] |= {"width": 8, "heads": 1, "layers": 1}
    monkeypatch.chdir(tmp_path)
    folder = Path(DEFAULT_CLIP)
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")

    spec = load_settings(GenerateRecipe, KIND, "diffusion-edit", []).filter.encoder
    encoder = ImageEncoder(spec, torch.device("cpu"), torch.float32, "")
    assert (encoder.side, encoder.model.visual.grid_size) == (70, (5, 5))
    assert encoder.embed_patches([np.zeros((70, 70, 3), np.uint8)]).shape == (1, 25, 16)
    assert any(isinstance(part, open_clip.transformer.QuickGELU) for part in encoder.model.visual.modules())
