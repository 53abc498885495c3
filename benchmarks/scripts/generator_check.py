"""Does the diffusion pipeline put objects where it is asked to? Proved on a model small enough for a CPU.

    python benchmarks/scripts/generator_check.py [--out DIR]

It makes a tiny Stable Diffusion (a VAE, a CLIP text encoder and an untrained UNet without gates), trains it
with `finetune` on drawn scenes, and calls `generate` on layouts that it has not seen. A check that shares
nothing with the generator then reads each box by its colours. The last line is the share of boxes that show
the asked class, and the same for a control in which each image is read against another image's boxes.
"""

import argparse
import json
import logging
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from diffusers import AutoencoderKL, PNDMScheduler, UNet2DConditionModel
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import CLIPTextConfig, CLIPTextModel, PreTrainedTokenizerFast

from godiff_edge.data.coco import write_coco
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_image, write_image
from godiff_edge.data.letterbox import resize
from godiff_edge.data.records import Dataset, Sample
from godiff_edge.generation.finetune import finetune
from godiff_edge.generation.generate import generate
from godiff_edge.generation.recipe import KIND, GenerateRecipe
from godiff_edge.settings import load_settings
from godiff_edge.weather.render import render

WIDTH, HEIGHT = 192, 128  # Of the scenes. The generator draws them at 24x16, in 12x8 latent cells.
RESOLUTION = 20
MOST_OBJECTS = 10
# Per class: its colour, and its usual width and height.
CLASSES = {
    "car": ((220, 40, 40), (40, 28)),
    "bus": ((240, 210, 30), (48, 36)),
    "person": ((40, 70, 230), (24, 40)),
}
WORDS = [
    "a",
    "photo",
    "of",
    "is",
    "in",
    "during",
    "the",
    ".",
    ",",
    "sunny",
    "clear",
    "day",
    "night",
    "dark",
    "street",
    "car",
    "bus",
    "person",
    "driving",
    "walking",
]
PROMPTS = {
    "styles": {
        "daytime-sunny": {"weather": ["sunny"], "time": ["the day"]},
        "night-sunny": {
            "weather": ["clear"],
            "time": ["the night"],
            "descriptors": ["dark"],
            "render": "night-sunny",
        },
    },
    "classes": {
        name: {"nouns": [name], "actions": ["walking" if name == "person" else "driving"]} for name in CLASSES
    },
}


def draw_scene(rng, count):
    image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    image[:] = rng.integers(95, 135)
    image[: rng.integers(20, 44)] = rng.integers(-12, 12, 3) + np.array([195, 210, 220])
    while True:  # Ten objects fill half of the frame, and a layout can jam.
        boxes, labels = [], rng.integers(len(CLASSES), size=count)
        for label in labels:
            size = np.array(list(CLASSES.values())[label][1]) * rng.uniform(0.8, 1.15)
            corners = rng.uniform(0, [WIDTH, HEIGHT] - size, (200, 2))
            tries, taken = np.hstack([corners, corners + size]).round(), np.reshape(boxes, (-1, 1, 4))
            overlaps = ((tries[:, :2] < taken[..., 2:]) & (tries[:, 2:] > taken[..., :2])).all(-1).any(0)
            boxes += list(tries[~overlaps][:1])
        if len(boxes) == count:
            break
    for (x1, y1, x2, y2), label in zip(np.array(boxes, int), labels, strict=True):
        colour = (list(CLASSES.values())[label][0] + rng.integers(-15, 15, 3)).tolist()
        cv2.rectangle(image, (x1, y1), (x2 - 1, y2 - 1), colour, cv2.FILLED)
    return image, np.array(boxes, np.float32), labels


def write_scenes(folder, counts, seed):
    rng, samples = np.random.default_rng(seed), []
    (folder / "images").mkdir(parents=True)
    for index, count in enumerate(counts):
        image, boxes, labels = draw_scene(rng, count)
        samples.append(Sample(folder / "images" / f"{index}.jpg", (WIDTH, HEIGHT), boxes, labels))
        write_image(samples[-1].path, image)
    write_coco(
        folder / "annotations.json", Dataset("", "coco", tuple(CLASSES), tuple(samples), synthetic=True)
    )
    return open_dataset(folder, "train")


def fit(model, steps, rate, loss):
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        schedule.step()


def make_vae(data):
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        block_out_channels=[16, 16],
        norm_num_groups=1,
        mid_block_add_attention=False,
    )
    days = [read_image(sample.path) for sample in data.samples[:300]]
    nights = [render(image, "night-sunny", np.random.default_rng(seed)) for seed, image in enumerate(days)]
    pixels = torch.from_numpy(np.stack([resize(image, 24, 16) for image in days + nights]))
    pixels = pixels.permute(0, 3, 1, 2) / 127.5 - 1

    def loss():
        batch = pixels[torch.randint(len(pixels), [4])]
        latents = vae.encode(batch).latent_dist.mode()
        # The noise makes the decoder forgive a small generator's errors.
        decoded = vae.decode(latents + 0.1 * latents.std() * torch.randn_like(latents)).sample
        return (decoded - batch).abs().mean() + 0.001 * latents.mean((0, 2, 3)).square().sum()

    fit(vae, 1200, 4e-3, loss)
    with torch.no_grad():
        vae.register_to_config(scaling_factor=1 / vae.encode(pixels[::8]).latent_dist.mode().std().item())
    return vae


def make_text_encoder():
    """Like CLIP's, its pooled output tells which words a sentence has. It has never seen an image."""
    vocabulary = {word: index for index, word in enumerate([*WORDS, "<start>", "<end>"])}
    start, end = vocabulary["<start>"], vocabulary["<end>"]
    splitter = Tokenizer(models.WordLevel(vocabulary, "<end>"))
    splitter.normalizer, splitter.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    splitter.post_processor = processors.TemplateProcessing(
        "<start> $A <end>", special_tokens=[("<start>", start), ("<end>", end)]
    )
    config = CLIPTextConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=16,
        bos_token_id=start,
        eos_token_id=end,
        pad_token_id=end,
    )
    encoder = CLIPTextModel(config)

    def loss():
        words = torch.randint(len(WORDS), (64, int(torch.randint(8, 15, []))))
        ids = torch.cat([torch.full((64, 1), start), words, torch.full((64, 1), end)], 1)
        present = torch.zeros(64, len(WORDS)).scatter(1, words, 1)
        return (encoder(ids).pooler_output[:, : len(WORDS)] - (2 * present - 1)).square().mean()

    fit(encoder, 400, 1e-2, loss)
    return encoder, PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<end>")


def make_unet():
    """A gated UNet that has seen no image and no box. It gets two head starts that pretrained weights have.

    Its features tell where in the frame they are, and its gates are open to tokens that differ. From closed
    gates, GLIGEN takes some 50,000 steps to follow a layout.
    """
    unet = UNet2DConditionModel(
        down_block_types=["DownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
        block_out_channels=[32, 32],
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=32,
        attention_head_dim=2,
        attention_type="gated",
    )
    for name, weight in unet.named_parameters():
        if name.endswith("alpha_attn"):
            torch.nn.init.ones_(weight)
        elif "position_net.linears" in name or "fuser.linear" in name:
            (torch.nn.init.zeros_ if name.endswith("bias") else torch.nn.init.kaiming_normal_)(weight)

    places = torch.stack(torch.meshgrid(torch.linspace(0, 1, 8), torch.linspace(0, 1, 12), indexing="ij"))
    waves = torch.cat([wave(turns * places) for turns in (3, 6) for wave in (torch.sin, torch.cos)])
    features = []
    hook = unet.up_blocks[1].resnets[0].register_forward_hook(lambda _, __, output: features.append(output))

    def loss():
        unet(torch.randn(4, 4, 8, 12), torch.randint(1000, [4]), torch.randn(4, 16, 32))
        return (features.pop()[:, :16] - 3 * waves.repeat(2, 1, 1)).square().mean()

    fit(unet, 200, 5e-3, loss)
    hook.remove()
    return unet


def make_base(folder, data):
    torch.manual_seed(0)
    unet = make_unet()
    # Predicting velocity, the model is trained hardest at high noise, which is where layout is decided.
    scheduler = PNDMScheduler(prediction_type="v_prediction", skip_prk_steps=True, steps_offset=1)
    text_encoder, tokenizer = make_text_encoder()
    parts = {"unet": unet, "scheduler": scheduler, "text_encoder": text_encoder, "tokenizer": tokenizer}
    for name, part in {**parts, "vae": make_vae(data)}.items():
        part.save_pretrained(folder / name)


def class_shown(image, box):
    """The class whose hue fills most of the box, or None. Hue and saturation outlast the dark."""
    x1, y1, x2, y2 = box.astype(int)
    hue, saturation, _ = cv2.cvtColor(image[y1:y2, x1:x2], cv2.COLOR_RGB2HSV).reshape(-1, 3).T.astype(int)
    for label, (colour, _) in enumerate(CLASSES.values()):
        wanted = int(cv2.cvtColor(np.uint8([[colour]]), cv2.COLOR_RGB2HSV)[0, 0, 0])
        if ((np.abs((hue - wanted + 90) % 180 - 90) <= 12) & (saturation > 110)).mean() > 0.5:
            return label
    return None


def read_boxes(folder, shift=0):
    """The share of boxes that show their class, when each image is read against the one `shift` further."""
    samples = open_dataset(folder, "train").samples
    hits = []
    for index, sample in enumerate(samples):
        image, asked = read_image(sample.path), samples[(index + shift) % len(samples)]
        hits += [
            class_shown(image, box) == label for box, label in zip(asked.boxes, asked.labels, strict=True)
        ]
    return float(np.mean(hits))


def brightness(folder):
    return np.array([read_image(sample.path).mean() for sample in open_dataset(folder, "train").samples])


def recipe(name, **changes):
    tiny = {"resolution": RESOLUTION, "max_objects": MOST_OBJECTS, "batch": 32}
    values = {**tiny, "domains": list(PROMPTS["styles"]), "prompts": PROMPTS, "filter": None, **changes}
    return load_settings(GenerateRecipe, KIND, name, [f"{key}={json.dumps(v)}" for key, v in values.items()])


def main(out, steps):
    began = time.monotonic()
    train = write_scenes(out / "train", [1 + index % MOST_OBJECTS for index in range(1500)], seed=0)
    test = write_scenes(out / "test", [1 + index % MOST_OBJECTS for index in range(40)], seed=1)
    make_base(out / "base", train)
    schedule = {"steps": steps, "batch": 16, "learning_rate": 0.002, "warmup_steps": 50, "weights": "all"}
    schedule |= {"rendered": ["night-sunny"], "recompute": False}
    finetune(recipe("diffusion", model=str(out / "base"), finetune=schedule), train, out / "generator")
    for name in ("diffusion", "diffusion-edit"):
        generate(recipe(name, model=str(out / "generator")), test, out / name)
    report(out, began)


def report(out, began):
    print(f"The check on the drawn scenes themselves: {read_boxes(out / 'test'):.3f}")
    print("generator       domain         placed  control  brightness  UNet evaluations, ten objects")
    for name in ("diffusion", "diffusion-edit"):
        for domain in PROMPTS["styles"]:
            folder = out / name / domain
            records = map(json.loads, (folder / "records.jsonl").read_text().splitlines())
            work = next(made["unet_evaluations"] for made in records if len(made["phrases"]) == 10)
            shares = f"{read_boxes(folder):6.3f}  {read_boxes(folder, shift=1):7.3f}"
            print(f"{name:15} {domain:14} {shares}  {brightness(folder).mean():10.0f}  {work}")
    day, night = (out / "diffusion" / domain for domain in PROMPTS["styles"])
    dark = (brightness(night) < brightness(out / "test").min() / 2).mean()
    print(f"Night images under half as bright as the darkest drawn scene: {dark:.3f}")
    print(f"{time.monotonic() - began:.0f} s, and {time.process_time():.0f} s of CPU time")
    print(json.dumps({"placed": round(read_boxes(day), 3), "control": round(read_boxes(day, shift=1), 3)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, help="A new folder in which to keep the models and pictures.")
    parser.add_argument("--steps", type=int, default=2500)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.out or Path(scratch), arguments.steps)
