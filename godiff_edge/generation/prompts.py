"""The paper's dual prompts: a sentence for the image, and a phrase for each object."""

import re
from collections.abc import Sequence

import numpy as np
import torch

from godiff_edge.data.records import Image, Sample
from godiff_edge.generation.encoders import ImageEncoder
from godiff_edge.generation.loading import loading
from godiff_edge.generation.model import Layout
from godiff_edge.generation.recipe import ClassWords, Encoder, GenerateRecipe
from godiff_edge.generation.sizes import sides

_INSTRUCTION = "Write a sentence about the following things: {}"


def conditioned(sample: Sample, limit: int) -> list[int]:
    """The objects that the generator is told of. Of a crowd, these are the largest."""
    return sorted(np.argsort(-sides(sample.boxes), kind="stable")[:limit].tolist())


class Prompter:
    def __init__(
        self, recipe: GenerateRecipe, classes: Sequence[str], device: torch.device, dtype: torch.dtype
    ) -> None:
        self.words, self.max_objects = recipe.wording, recipe.max_objects
        known = {
            _spoken(name): entry
            for key, entry in self.words.classes.items()
            for name in (key, *entry.aliases)
        }
        self.classes = [
            known.get(name) or ClassWords(nouns=(name or "object",), actions=self.words.other_actions)
            for name in map(_spoken, classes)
        ]
        self.tagger = None
        if self.words.vocabulary:
            spec = Encoder(model=self.words.tagger)
            self.tagger = ImageEncoder(spec, device, dtype, "--set prompts.tagger=FOLDER")
            self.tag_vectors = self.tagger.embed_texts([f"a photo of {tag}" for tag in self.words.vocabulary])
        if self.words.decoder:
            from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

            with loading("the prompt decoder", self.words.decoder, "--set prompts.decoder=FOLDER"):
                self.tokenizer = AutoTokenizer.from_pretrained(self.words.decoder)
                # T5 overflows in FP16.
                self.decoder = AutoModelForSeq2SeqLM.from_pretrained(self.words.decoder, dtype=torch.float32)
            self.decoder.to(device).eval()

    def layout(self, sample: Sample, image: Image, domain: str, seed: int, *, plain: bool = False) -> Layout:
        """With `plain`, each object gets its class's first noun: "yellow taxi" is false of most real cars."""
        rng = np.random.default_rng(seed)

        def draw(words: Sequence[str]) -> str:
            return words[int(rng.integers(len(words)))]

        style = self.words.styles[domain]
        setting = {"weather": draw(style.weather), "time": draw(style.time), "scene": draw(self.words.scenes)}
        rows = conditioned(sample, self.max_objects)
        phrases = []
        for words in (self.classes[label] for label in sample.labels[rows]):
            noun, action = draw(words.nouns[:1] if plain else words.nouns), draw(words.actions)
            phrases.append(
                _articles(self.words.object_template.format(object=noun, action=action, **setting))
            )
        boxes = sample.boxes[rows] / np.array(image.shape[1::-1] * 2)
        prompt = self._sentence(self._tags(image), setting, style.descriptors)
        return Layout(prompt=prompt, phrases=phrases, boxes=boxes.clip(0, 1).tolist())

    def _tags(self, image: Image) -> list[str]:
        if self.tagger is None:
            return []
        scores = self.tag_vectors @ self.tagger.embed([self.tagger.centre_square(image)])[0]
        return [self.words.vocabulary[index] for index in scores.argsort(descending=True)[: self.words.tags]]

    def _sentence(self, tags: Sequence[str], setting: dict[str, str], descriptors: Sequence[str]) -> str:
        required = list(dict.fromkeys([setting["weather"], setting["time"], *descriptors]))
        if self.words.decoder:
            sentence = self._decode([*required, setting["scene"], *tags])
        else:
            sentence = _articles(self.words.image_template.format(**setting))
            sentence += f", with {', '.join(tags)}" if tags else ""
        # What was left out goes in front, where the text encoder's limit of 77 tokens can't cut it off.
        missing = [word for word in required if not re.search(rf"\b{re.escape(word)}\b", sentence, re.I)]
        return ", ".join([*missing, sentence])

    @torch.inference_mode()
    def _decode(self, words: Sequence[str]) -> str:
        inputs = self.tokenizer(_INSTRUCTION.format(", ".join(words)), return_tensors="pt")
        ids = self.decoder.generate(
            **inputs.to(self.decoder.device), max_new_tokens=40, do_sample=False, no_repeat_ngram_size=2
        )
        return self.tokenizer.decode(ids[0], skip_special_tokens=True).strip()


def _spoken(name: str) -> str:
    """ "Traffic_Light" and "TrafficLight" are "traffic light"."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", name).lower().split())[:200]


def _articles(text: str) -> str:
    return re.sub(r"\b([Aa]) (?=[aeiou])(?!uni|use|uti|eu|one)", r"\1n ", text)
