"""The weathers that the renderer draws. Apart from it, so that a recipe is checked without loading OpenCV."""

from typing import Literal, get_args

Weather = Literal["night-sunny", "dusk-rainy", "night-rainy", "daytime-foggy", "daytime-snowy"]
WEATHERS: tuple[Weather, ...] = get_args(Weather)
