# SPDX-License-Identifier: Apache-2.0
"""Draws points and masks on pictures, for `taco-reward verify` and for curation's overlay."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from taco_reward.episode.record import Verdict
from taco_reward.episode.verdict import Sample
from taco_reward.verifier import labels
from taco_reward.verifier.regions import Region
from taco_reward.verifier.teachers.protocols import Picture, Point
from taco_reward.verifier.verifier import Verifier

RIGHT, WRONG = "#00c853", "#ff1744"


@dataclass(frozen=True)
class Mark:
    point: Point
    text: str
    colour: str
    regions: Sequence[Region] = ()


def draw_marks(image: Image.Image, marks: Sequence[Mark]) -> Image.Image:
    image = image.copy()
    for mark in marks:
        for region in mark.regions:
            image.paste(mark.colour, mask=Image.fromarray(region.mask().astype("uint8") * 80).resize(image.size))
    radius, pen = max(3, max(image.size) // 100), ImageDraw.Draw(image)
    font = ImageFont.load_default(max(11, 3 * radius))
    for mark in marks:
        x, y = mark.point.x * image.width, mark.point.y * image.height
        pen.circle((x, y), radius, fill=mark.colour, outline="white", width=max(1, radius // 3))
        left = max(0, min(x + 2 * radius, image.width - pen.textlength(mark.text, font)))
        top = y + radius if mark.point.y < 0.9 else y - 5 * radius
        pen.text((left, top), mark.text, fill="white", font=font, stroke_width=2, stroke_fill="black")
    return image


async def draw_verdict(verifier: Verifier, sample: Sample, verdict: Verdict) -> list[Image.Image]:
    """Each picture or frame that was pointed at. A miss shows where the teachers see its object."""
    scene = await verifier.scenes.open(sample.problem)
    grounder = verifier.grounder(sample, scene, verdict.route)
    marks: dict[Picture, list[Mark]] = {}
    for claim in verdict.claims:
        if claim.kind == "point" and claim.finding != "past_cap":
            checked = await grounder.check(claim)
            if (picture := checked.picture) and checked.point:
                found = await verifier.teachers.locate(picture, labels.plain(claim.label), verdict.route.visual)
                regions = checked.regions or await asyncio.gather(
                    *(verifier.teachers.region(picture, one) for one in found)
                )
                text = f"{claim.label}: {claim.finding}"
                text += "" if claim.bearing is None else f", relevance {claim.bearing:.2f}"
                mark = Mark(checked.point, text, RIGHT if claim.score else WRONG, regions)
                marks.setdefault(picture, []).append(mark)
    return [await asyncio.to_thread(draw_marks, picture.image, drawn) for picture, drawn in marks.items()]
