import numpy as np
import pytest

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")

from godiff_edge.generation.model import Layout
from godiff_edge.generation.sampler import sample
from godiff_edge.generation.weights import load_model

LAYOUT = Layout(
    prompt="a dark street", phrases=["a car", "a red bus"], boxes=[(0, 0, 0.25, 0.25), (0.4, 0, 1, 1)]
)
NOISE = torch.randn(1, 4, 8, 12, generator=torch.Generator().manual_seed(7))


@pytest.fixture(scope="module")
def model(tiny):
    return load_model(tiny("diffusion"))


def test_our_loop_gives_the_image_of_diffusers_gligen_pipeline(model, tiny, models):
    recipe = tiny("diffusion", "sampler={steps: 6, scaleu: false, instance_share: 0, grounded_share: 0.5}")
    unet = diffusers.UNet2DConditionModel.from_pretrained(models / "gligen/unet")
    scheduler = diffusers.PNDMScheduler.from_pretrained(models / "gligen/scheduler")
    pipeline = diffusers.StableDiffusionGLIGENPipeline(
        model.vae, model.text_encoder, model.tokenizer, unet, scheduler, None, None, False
    )
    steps = []
    theirs = pipeline(
        LAYOUT.prompt,
        height=32,
        width=48,
        num_inference_steps=6,
        gligen_scheduled_sampling_beta=0.5,
        gligen_phrases=LAYOUT.phrases,
        gligen_boxes=LAYOUT.boxes,
        negative_prompt=recipe.prompts.negative,
        generator=torch.Generator().manual_seed(7),
        callback=lambda _, __, latents: steps.append(latents),
    ).images[0]

    swapped = LAYOUT.model_copy(update={"boxes": LAYOUT.boxes[::-1]})
    ours, control = (sample(model, recipe, [layout], NOISE)[0] for layout in (LAYOUT, swapped))
    difference = np.abs(model.decode_images(ours)[0].astype(int) - np.asarray(theirs))
    assert difference.max() <= 1 and difference.mean() < 0.01  # Rounding
    # With random weights, the boxes move the image by less than a grey level, so the latents must tell.
    assert (control - steps[-1]).abs().mean() > 20 * (ours - steps[-1]).abs().mean()


def test_the_multi_instance_sampler_averages_the_scene_and_each_object(model, tiny):
    plain = tiny("diffusion", "sampler.instance_share=0")
    pairs = zip(LAYOUT.phrases, LAYOUT.boxes, strict=True)
    layouts = [LAYOUT, *(Layout(prompt=text, phrases=[text], boxes=[box]) for text, box in pairs)]
    apart = torch.cat([sample(model, plain, [layout], NOISE)[0] for layout in layouts])
    empty = Layout(prompt="a road")
    recipe = tiny("diffusion", "sampler.instance_share=1")
    together, _ = sample(model, recipe, [empty, LAYOUT], torch.cat([-NOISE, NOISE]))
    torch.testing.assert_close(together[1], apart.mean(0), atol=1e-3, rtol=0)
    torch.testing.assert_close(together[:1], sample(model, plain, [empty], -NOISE)[0], atol=1e-3, rtol=0)


def test_objects_that_are_alone_for_one_step_still_reach_the_image(model, tiny):
    recipes = [tiny("diffusion", f"sampler={{steps: 4, instance_share: {share}}}") for share in (0.25, 0)]
    (merged, evaluations), (plain, _) = (sample(model, recipe, [LAYOUT], NOISE) for recipe in recipes)
    assert evaluations == [2 * (5 + 2 * 2)]
    assert (merged - plain).abs().mean() > 0.01


def test_editing_ten_objects_takes_under_a_tenth_of_the_evaluations(model, tiny, monkeypatch):
    rows = []
    monkeypatch.setattr(
        model.denoiser, "predict", lambda latents, *_: rows.append(len(latents)) or latents * 0
    )
    ten = Layout(prompt="a street", phrases=["a car"] * 10, boxes=[(0, 0, 1, 1)] * 10)
    counts = []
    for recipe, start in (
        (tiny("diffusion", "sampler.steps=50"), None),
        (tiny("diffusion-edit", "sampler.steps=8"), NOISE),
    ):
        rows.clear()
        counts += sample(model, recipe, [ten], NOISE, start)[1]
        assert counts[-1] == sum(rows)
    assert counts == [2 * (51 + 19 * 10), 2 * 8]


def test_editing_holds_small_objects_closest_to_the_start(model, tiny):
    start = NOISE.flip(3)

    def change(hold):
        recipe = tiny("diffusion-edit", "sampler.steps=8", f"edit.hold_cells={hold}")
        return (sample(model, recipe, [LAYOUT], NOISE, start)[0] - start)[0].abs().mean(0)

    held, free = change(8), change(0)
    assert held[:2, :3].mean() < 0.6 * free[:2, :3].mean()
    assert held[:, 6:].mean() > 0.8 * free[:, 6:].mean()


def test_scaleu_scales_the_main_channels_and_the_skips_low_frequencies(tiny):
    denoiser = load_model(tiny("diffusion")).denoiser
    resnet, seen = denoiser.unet.up_blocks[1].resnets[0], []
    resnet.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    main, level = torch.randn(1, 16, 4, 6), torch.randn(1, 8, 1, 1)
    stripes = torch.tensor([1.0, -1.0]).repeat(3).expand(1, 8, 4, 6)
    joined, time = torch.cat([main, level + stripes], 1), torch.zeros(1, 32)
    resnet(joined, time)
    denoiser.scaleu.main[2].fill_(np.arctanh(0.5))
    denoiser.scaleu.skip[2].fill_(np.arctanh(-0.25))
    resnet(joined, time)
    torch.testing.assert_close(seen[0], joined)
    torch.testing.assert_close(seen[1], torch.cat([1.5 * main, 0.75 * level + stripes], 1))
