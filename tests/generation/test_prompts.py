import re
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("diffusers")

from godiff_edge.data.images import read_sample
from godiff_edge.generation.prompts import Prompter, conditioned

CPU = (torch.device("cpu"), torch.float32)
SANDSTORM = "prompts.styles.sandstorm={weather: [dusty], time: [noon], descriptors: [orange haze]}"


@pytest.fixture
def frame(source):
    sample = replace(
        source.samples[0], boxes=np.float32([[0, 0, 80, 24], [40, 48, 160, 96]]), labels=np.arange(2)
    )
    return sample, read_sample(sample)


def test_objects_get_the_papers_template_with_words_that_fit(tiny, frame):
    prompter = Prompter(tiny("diffusion", "prompts.vocabulary=[]"), ["Pedestrian", "Ice_cream-Van"], *CPU)
    layouts = [prompter.layout(*frame, "night-rainy", seed) for seed in range(20)]
    for layout in layouts:
        known, unknown = layout.phrases
        setting = re.fullmatch(r"An ice cream van is visible (in a rainy .+ during the night\.)", unknown)[1]
        assert re.fullmatch(
            rf"A (person|man|woman|pedestrian).* is (walking|standing|crossing).* {setting}", known
        )
        assert layout.boxes == [(0, 0, 0.5, 0.25), (0.25, 0.5, 1, 1)]
    assert len({layout.phrases[0] for layout in layouts}) > 8
    assert prompter.layout(*frame, "night-rainy", 3) == layouts[3]
    plain = (prompter.layout(*frame, "night-rainy", seed, plain=True) for seed in range(9))
    assert all(layout.phrases[0].startswith("A person is") for layout in plain)


def test_tags_are_the_words_nearest_to_the_frame(tiny, frame):
    recipe = tiny("diffusion", "prompts.tags=2", SANDSTORM, "domains=[sandstorm]")
    prompter = Prompter(recipe, ["car", "bus"], *CPU)
    seen = prompter.tagger.embed([prompter.tagger.centre_square(frame[1])])[0]
    prompter.tag_vectors = prompter.tag_vectors.clone()
    prompter.tag_vectors[[5, 1]] = torch.stack([seen, 0.99 * seen])
    words = recipe.prompts.vocabulary
    pattern = rf"orange haze, A dashcam photo of a dusty .+ during noon, with {words[5]}, {words[1]}"
    assert re.fullmatch(pattern, prompter.layout(*frame, "sandstorm", 0).prompt)


def test_a_real_text_model_never_loses_the_domains_words(tiny, frame):
    prompter = Prompter(tiny("diffusion", "prompts.decoder=google/flan-t5-small"), ["car", "bus"], *CPU)
    prompt = prompter.layout(*frame, "night-rainy", 0).prompt
    assert "dashcam" not in prompt
    assert all(word in prompt.lower() for word in ("rainy", "the night", "dark", "wet road"))
    prompter._decode = lambda words: "Darkness falls on a Rainy bridge."
    prompt = prompter.layout(*frame, "night-rainy", 0).prompt
    assert prompt == "the night, dark, wet road, Darkness falls on a Rainy bridge."


def test_of_a_crowd_the_largest_are_conditioned(frame):
    sample = replace(frame[0], boxes=np.float32([[0, 0, side, side] for side in (5, 30, 9, 20)]))
    assert conditioned(sample, 2) == [1, 3]
