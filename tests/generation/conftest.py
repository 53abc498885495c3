import json

import pytest

from godiff_edge.data.scenes import write_scenes
from godiff_edge.generation.recipe import KIND, GenerateRecipe
from godiff_edge.settings import load_settings


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("source") / "day", 6, 0, (160, 96))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Random weights in the layouts of the real models: stable-diffusion, gligen, clip and dinov2."""
    torch = pytest.importorskip("torch")
    diffusers, open_clip = pytest.importorskip("diffusers"), pytest.importorskip("open_clip")
    import transformers
    from safetensors.torch import save_file

    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    letters = "abcdefghijklmnopqrstuvwxyz.,"
    pieces = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = {"bos_token_id": len(pieces) - 2, "eos_token_id": len(pieces) - 1}
    text = transformers.CLIPTextConfig(vocab_size=len(pieces), intermediate_size=16, **small, **ends)
    parts = {
        "tokenizer": transformers.CLIPTokenizer(vocabulary, [], model_max_length=77),
        "text_encoder": transformers.CLIPTextModel(text),
        "vae": diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 3,
            up_block_types=["UpDecoderBlock2D"] * 3,
            block_out_channels=[8, 8, 8],
            norm_num_groups=2,
        ),
        "scheduler": diffusers.PNDMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            skip_prk_steps=True,
            steps_offset=1,
        ),
    }
    for name, attention in (("stable-diffusion", "default"), ("gligen", "gated")):
        parts["unet"] = diffusers.UNet2DConditionModel(
            down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
            up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
            block_out_channels=[8, 16],
            layers_per_block=1,
            norm_num_groups=2,
            cross_attention_dim=16,
            attention_head_dim=2,
            attention_type=attention,
        )
        for key, weight in parts["unet"].named_parameters():
            # As diffusers starts them, these would leave the image the same whatever the boxes.
            if "alpha_" in key or ("position_net" in key and "bias" not in key):
                torch.nn.init.normal_(weight)
        for folder, part in parts.items():
            part.save_pretrained(root / name / folder)

    clip = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 1},
        "text_cfg": {"context_length": 16, "width": 16, "heads": 2, "layers": 1},
    }
    (root / "clip").mkdir()
    (root / "clip/open_clip_config.json").write_text(json.dumps({"model_cfg": clip}))
    save_file(open_clip.CLIP(**clip).state_dict(), root / "clip/open_clip_model.safetensors")
    transformers.Dinov2Model(transformers.Dinov2Config(image_size=28, **small)).save_pretrained(
        root / "dinov2"
    )
    return root


@pytest.fixture(scope="session")
def tiny_overrides(models):
    return [
        f"model={models / 'gligen'}",
        f"prompts.tagger={models / 'clip'}",
        f"filter.encoder.model={models / 'clip'}",
        "filter.min_kept=0",
        "domains=[night-sunny, daytime-foggy]",
        "precision=fp32",
        "resolution=24",
        "batch=2",
        "sampler.steps=2",
        "finetune={steps: 4, batch: 2, warmup_steps: 1, learning_rate: 0.01}",
    ]


@pytest.fixture(scope="session")
def tiny(tiny_overrides):
    """A shipped recipe, on the tiny models."""
    return lambda name, *overrides: load_settings(GenerateRecipe, KIND, name, [*tiny_overrides, *overrides])


@pytest.fixture(scope="session")
def contents():
    return lambda folder: {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
