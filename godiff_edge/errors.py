"""The error that a user can act on, and its common wordings."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

_MODULES_OF_EXTRA = {
    "cpu": ["onnxruntime"],
    "gpu": ["onnxruntime"],
    "train": ["torch", "torchvision", "timm", "accelerate", "onnx", "transformers", "faster_coco_eval"],
    "generate": ["torch", "diffusers", "open_clip"],
}


class UserError(Exception):
    """Something is wrong with the input or the machine. The message names the cause and the remedy."""


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name or, where none is near, all of them."""
    names = sorted(valid)
    nearest = get_close_matches(wrong, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def printable(text: str) -> str:
    """Line breaks and terminal escapes in a user's names are shown, not obeyed."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def require_extra(extra: str, purpose: str) -> None:
    """Fail with the install command unless the packages of `extra` are present. Imports none of them."""
    missing = [module for module in _MODULES_OF_EXTRA[extra] if find_spec(module) is None]
    if missing:
        raise UserError(
            f"{purpose} needs the '{extra}' extra ({missing[0]} is not installed). "
            f'Use a machine that has it or, in a godiff-edge checkout, run: pip install ".[{extra}]"'
        )
