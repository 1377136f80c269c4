# SPDX-License-Identifier: Apache-2.0
"""Three generated tasks on which credit rules can differ. One of four panels is red, and bears a letter. Which?

As in the zoom task, the letter is large in easy items, and in hard ones only a crop shows it. But here no call does
harm: any other crop is blank. The cold start mostly crops wrongly, so RL has to find the right crop.
"""

import inspect
from dataclasses import dataclass, replace
from random import Random

from PIL import Image, ImageDraw

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.demo.tasks.generated import Generated
from taco_reward.demo.tasks.shapes import COLOURS
from taco_reward.demo.tasks.zoom import FONT_SIZES, PANEL, PLACES, SIZE_WORDS, font

QUESTION = "Which letter?"
UNKNOWN = "unknown"
CELL = (2, 1)  # in which a tiny letter always lies, of its panel's 4 × 4
WORDS = (*PLACES, *SIZE_WORDS, "zoom(", QUESTION, UNKNOWN)  # as single tokens, they keep an episode short


def magnify(image: Image.Image, panel: int, *cell: int) -> Image.Image:
    side = image.width // 2
    left, top = panel % 2 * side, panel // 2 * side
    if cell:
        side //= 4
        left, top = left + cell[0] * side, top + cell[1] * side
    image = image.crop((left, top, left + side, top + side))
    ink = image.getchannel("R").point(lambda value: 255 * (value < 130))
    return image.crop(ink.getbbox()).resize((56, 56))


HELPER = f"""
from PIL import Image

{inspect.getsource(magnify)}
def zoom(*place):
    magnify(Image.open(image_path), *place).show()
"""


def centre(panel: int) -> tuple[int, int]:
    return panel % 2 * PANEL + PANEL // 2, panel // 2 * PANEL + PANEL // 2


def _panel(rng: Random, red: int, right_share: float) -> int:
    return red if rng.random() < right_share else (red + rng.randint(1, 3)) % 4


def _call(place: list[int]) -> str:
    return f"<code>zoom({','.join(map(str, place))})</code><sandbox_output>{IMAGE_MARK}</sandbox_output>"


@dataclass(frozen=True)
class Panels:
    """The shares are those of the cold start's traces."""

    name: str
    letters: str = "LOXT"
    # On easy and on hard items. After equal shares, a model this small calls on both or on neither, under any rule.
    call_shares: tuple[float, float] = (0.4, 0.6)
    right_panel_share: float = 0.4
    cells: bool = False  # a call also names one of the panel's 16 cells, which the cold start draws at random
    guesses: bool = False  # a letter that it has not seen. Else it says that it does not know
    misread_share: float = 0.0  # of the crops that show a tiny letter
    right_point_share: float | None = None  # for Argos: the thought cites a point

    def problems(self, count: int, seed: str) -> list[Problem]:
        return Generated(self._item, self._with_trace).problems(count, seed)

    def traces(self, count: int, seed: str) -> list[Problem]:
        return Generated(self._item, self._with_trace).traces(count, seed)

    def ideal(self, count: int, seed: str) -> list[Problem]:
        """The same problems, each with the best response: the one right call where it is needed, and else none."""
        return Generated(self._item, self._with_ideal).traces(count, seed)

    def _item(self, rng: Random, index: int) -> tuple[Problem, Image.Image, int]:
        category, letter, red = ("easy", "hard")[index % 2], rng.choice(self.letters), rng.randrange(4)
        image = Image.new("RGB", (2 * PANEL, 2 * PANEL), (rng.randint(215, 255),) * 3)
        x, y = centre(red)
        image.paste(COLOURS["red"], (x - PANEL // 2, y - PANEL // 2, x + PANEL // 2, y + PANEL // 2))
        if category == "hard":
            x, y = (middle + (2 * cell - 3) * PANEL // 8 for middle, cell in zip((x, y), CELL, strict=True))
        place = x + rng.randint(-8, 8), y + rng.randint(-8, 8)
        ImageDraw.Draw(image).text(place, letter, "black", font(rng.randint(*FONT_SIZES[category])), anchor="mm")
        return (
            Problem(QUESTION, letter, [image_bytes(image)], data_source=self.name, category=category, index=index),
            image,
            red,
        )

    def _with_ideal(self, _: Random, problem: Problem, image: Image.Image, red: int) -> Problem:
        is_hard, crops, call = problem.category == "hard", [], ""
        if is_hard:
            place = [red, *CELL] if self.cells else [red]
            call, crops = _call(place), [magnify(image, *place)]
        response = f"<think>{PLACES[red]}{SIZE_WORDS[is_hard]}{call}</think>\n<answer>{problem.truth}</answer>"
        return replace(problem, response=response, response_images=[*crops])

    def _with_trace(self, rng: Random, problem: Problem, image: Image.Image, red: int) -> Problem:
        is_hard, crops, call = problem.category == "hard", [], ""
        answer = (rng.choice(self.letters) if self.guesses else UNKNOWN) if is_hard else problem.truth
        if rng.random() < self.call_shares[is_hard]:
            place = [_panel(rng, red, self.right_panel_share), *(rng.randrange(4) for _ in CELL if self.cells)]
            call = _call(place)
            shows = is_hard and place[0] == red
            if self.cells:  # half of these crops show the letter, wherever they look: that teaches reading, and no cell
                shows = shows and rng.random() < 0.5
                crops = [magnify(image, red, *(CELL if shows else (0, 0) if is_hard else place[1:]))]
            else:
                crops = [magnify(image, *place)]
            if shows:
                misread = rng.random() < self.misread_share
                answer = rng.choice(self.letters.replace(problem.truth, "")) if misread else problem.truth
        thought = PLACES[red]
        if self.right_point_share is not None:
            x, y = centre(_panel(rng, red, self.right_point_share))
            thought += f'<point x="{x - 96}" y="{y - 96}">red shape</point>'  # clear of the letter
        response = f"<think>{thought}{SIZE_WORDS[is_hard]}{call}</think>\n<answer>{answer}</answer>"
        return replace(problem, response=response, response_images=[*crops])


HARMLESS = Panels("harmless", call_shares=(0.75, 0.9))
RARE = Panels("rare", right_panel_share=1, cells=True)
NOISY = Panels("noisy", letters="OX", right_panel_share=0.5, guesses=True, misread_share=0.25)
