import json
import re
import shutil
from argparse import Namespace

import pytest

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")

from torch import nn

from godiff_edge.errors import UserError
from godiff_edge.generation.model import Layout
from godiff_edge.generation.weights import load_model, save_model

# From diffusers' names to those of the latent diffusion code, for the two-level UNet of `models`.
LDM_NAMES = {
    r"^time_embedding.linear_1": "time_embed.0",
    r"^time_embedding.linear_2": "time_embed.2",
    r"^conv_in": "input_blocks.0.0",
    r"^down_blocks.0.resnets.0": "input_blocks.1.0",
    r"^down_blocks.0.attentions.0": "input_blocks.1.1",
    r"^down_blocks.0.downsamplers.0.conv": "input_blocks.2.0.op",
    r"^down_blocks.1.resnets.0": "input_blocks.3.0",
    r"^mid_block.resnets.0": "middle_block.0",
    r"^mid_block.attentions.0": "middle_block.1",
    r"^mid_block.resnets.1": "middle_block.2",
    r"^up_blocks.0.resnets.(\d)": r"output_blocks.\1.0",
    r"^up_blocks.0.upsamplers.0": "output_blocks.1.1",
    r"^up_blocks.1.resnets.0": "output_blocks.2.0",
    r"^up_blocks.1.attentions.0": "output_blocks.2.1",
    r"^up_blocks.1.resnets.1": "output_blocks.3.0",
    r"^up_blocks.1.attentions.1": "output_blocks.3.1",
    r"^conv_norm_out": "out.0",
    r"^conv_out": "out.2",
}
LDM_RESNET = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
}
LDM_RESNET |= {"time_emb_proj": "emb_layers.1", "conv_shortcut": "skip_connection"}
NULLS = {"positive": 16, "position": 128, "point": 64, "scribble": 40, "polygon": 24, "seg": 12}


def ldm_name(name):
    for ours, theirs in LDM_RESNET.items() if "resnets" in name else ():
        name = name.replace(ours, theirs)
    for pattern, theirs in LDM_NAMES.items():
        name = re.sub(pattern, theirs, name)
    return name


def fourier(values):
    return torch.cat([wave(100 ** (k / 16) * values) for k in range(16) for wave in (torch.sin, torch.cos)])


@torch.no_grad()
def test_an_instancediffusion_checkpoint_loads_and_is_saved_again(tiny, models, tmp_path):
    unet = diffusers.UNet2DConditionModel.from_pretrained(models / "gligen/unet").state_dict()
    unet = {name: weight for name, weight in unet.items() if not name.startswith("position_net")}
    state = {ldm_name(name): weight for name, weight in unet.items()}
    for index, channels in enumerate([16, 16, 16, 8]):
        state |= {f"scaleu_b_{index}": torch.randn(channels), f"scaleu_s_{index}": torch.randn(1)}
    layers = nn.ModuleList(
        nn.Sequential(nn.Linear(inputs, 20), nn.SiLU(), nn.Linear(20, 20), nn.SiLU(), nn.Linear(20, 16))
        for inputs in (16 + 128, 16 + 64, 16 + 40, 16 + 24, 12)
    )
    null, places = {name: torch.randn(size) for name, size in NULLS.items()}, torch.randn(1, 3, 12)
    state |= layers.state_dict(prefix="position_net.linears_list.") | {"position_net.pos_embedding": places}
    state |= {f"position_net.null_{name}_feature": value for name, value in null.items()}
    # As in the released file, objects that are no tensors lie beside the weights.
    torch.save(
        {"model": {}, "ema": state, "config_dict": Namespace(a=1)}, tmp_path / "instancediffusion_sd15.pth"
    )

    model = load_model(tiny("diffusion", f"model={tmp_path}", f"base_model={models / 'stable-diffusion'}"))
    torch.testing.assert_close(model.denoiser.unet.state_dict(), unet)
    torch.testing.assert_close(model.denoiser.scaleu.main[3].data, state["scaleu_b_3"])
    torch.testing.assert_close(model.denoiser.scaleu.skip[1].data, state["scaleu_s_1"])

    objects = model.encode_objects(
        [Layout(prompt="", phrases=["a car"], boxes=[(0.1, 0.2, 0.5, 0.8)])], slots=2
    )
    located = {"position": fourier(objects[0][0, 0]), "point": fourier(torch.tensor([0.3, 0.5]))}
    expected = []
    for layer, kind in zip(layers[:4], ["position", "point", "scribble", "polygon"], strict=True):
        expected.append(layer(torch.cat([objects[2][0, 0], located.get(kind, null[kind])])))
        expected.append(layer(torch.cat([null["positive"], null[kind]])))
    expected += layers[4](null["seg"] + places[0])
    torch.testing.assert_close(model.denoiser.tokens(*objects)[0], torch.stack(expected))

    (tmp_path / "saved").mkdir()
    save_model(tmp_path / "saved", model, {}, {})
    again = load_model(tiny("diffusion", f"model={tmp_path / 'saved'}"))
    torch.testing.assert_close(again.denoiser.state_dict(), model.denoiser.state_dict())


def test_fresh_gates_leave_stable_diffusion_as_it_was(tiny, models):
    model = load_model(tiny("diffusion", f"model={models / 'stable-diffusion'}"))
    plain = diffusers.UNet2DConditionModel.from_pretrained(models / "stable-diffusion/unet")
    inputs = torch.randn(1, 4, 5, 7), torch.tensor([500]), model.encode_prompts(["a street"])
    objects = model.encode_objects([Layout(prompt="", phrases=["a car"], boxes=[(0, 0, 1, 1)])], slots=3)
    torch.testing.assert_close(model.denoiser(*inputs, *objects), plain(*inputs).sample.detach())


def test_grounding_weights_that_diffusers_would_drop_are_refused(tiny, models, tmp_path):
    shutil.copytree(models / "gligen", tmp_path / "port")
    path = tmp_path / "port/unet/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attention_type": "of-a-fork"}))
    with pytest.raises(UserError, match=r"fuser.*instancediffusion_sd15\.pth"):
        load_model(tiny("diffusion", f"model={tmp_path / 'port'}"))


def test_a_damaged_checkpoint_is_named(tiny, models, tmp_path):
    (tmp_path / "cut.pth").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"cut\.pth can't be loaded as the generator"):
        load_model(tiny("diffusion", f"model={tmp_path / 'cut.pth'}", f"base_model={models / 'gligen'}"))
