# SPDX-License-Identifier: Apache-2.0
"""Computes the grounding score: whether cited points lie on their objects, and cited events happen."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from taco_reward.data.problem import Visual
from taco_reward.episode.verdict import Claim, Finding, ScoredClaim
from taco_reward.tokens.coordinates import Extent
from taco_reward.verifier import labels
from taco_reward.verifier.scenes import Scene, Scenes
from taco_reward.verifier.teacher_client import TeacherClient
from taco_reward.verifier.teachers.protocols import Box, Mask, Picture, Point
from taco_reward.video import Frame

END_SLACK = 0.05  # seconds by which a rounded time may pass a video's end
SAME_OVERLAP = 0.5
GRID = 256  # masks are compared at this many samples a side


@dataclass
class Checked:
    """A claim with the evidence for its finding."""

    claim: Claim
    finding: Finding
    picture: Picture | None = None
    point: Point | None = None
    masks: list[Mask] = field(default_factory=list)  # those that the point lies in
    frames: list[Frame] = field(default_factory=list)

    def scored(self) -> ScoredClaim:
        score = float(self.finding in ("hit", "repeat"))
        return ScoredClaim(**self.claim.model_dump(include=set(Claim.model_fields)), score=score, finding=self.finding)


def grounding_score(claims: Sequence[ScoredClaim]) -> float:
    """The share of the claims that hold, times the best relevance. Without relevance, that is their plain mean.

    A hit counts for its relevance and a false claim for 1, so idle hits dilute nothing. The share alone would be 1 for
    a lone hit of any weight, and a sum in place of the best would let many slight hits add up.
    """
    hits = [1 if claim.bearing is None else claim.bearing for claim in claims if claim.finding == "hit"]
    false = sum(not claim.score for claim in claims)
    return max(hits) * (sum(hits) / (sum(hits) + false)) if any(hits) else 0.0


@dataclass(frozen=True)
class Grounder:
    teachers: TeacherClient
    scenes: Scenes
    scene: Scene
    visual: Visual
    extents: Sequence[Extent]

    async def score(self, claims: Sequence[Claim], cap: int) -> list[ScoredClaim]:
        checked = await asyncio.gather(*map(self.check, claims[:cap]))
        checked += [Checked(claim, "past_cap") for claim in claims[cap:]]
        hits = [entry for entry in checked if entry.finding == "hit"]
        # Among hits alone the mean is 1 however they are counted, so no teacher need be asked which are the same.
        matters = len(hits) < len(checked)
        for position, hit in enumerate(hits):
            earlier = [other for other in hits[:position] if _comparable(other.claim, hit.claim)]
            if any(_plainly_same(other, hit) for other in earlier) or (matters and await self._fits_any(hit, earlier)):
                hit.finding = "repeat"
        return [entry.scored() for entry in checked]

    async def check(self, claim: Claim) -> Checked:
        if claim.malformed or (claim.kind == "point" and self.scene.video and claim.t is None):
            return Checked(claim, "malformed")
        if labels.is_vague(claim.label, claim.kind, lettered=self.visual == "synthetic"):
            return Checked(claim, "vague")
        return await (self._check_point(claim) if claim.kind == "point" else self._check_event(claim))

    async def _check_point(self, claim: Claim) -> Checked:
        assert claim.x is not None and claim.y is not None
        video = self.scene.video
        if not 1 <= claim.image <= len(self.extents):
            return Checked(claim, "outside")
        width, height = self.extents[claim.image - 1]
        in_time = claim.t is None or (video and 0 <= claim.t <= video.duration + END_SLACK)
        if not (in_time and 0 <= claim.x <= width and 0 <= claim.y <= height):
            return Checked(claim, "outside")
        if video:
            picture = await self.scenes.frame(self.scene, min(claim.t or 0, video.duration))
        else:
            picture = self.scene.pictures[claim.image - 1]
        return await self._look(claim, picture, Point(claim.x / width, claim.y / height))

    async def _look(self, claim: Claim, picture: Picture, point: Point) -> Checked:
        found = await self.teachers.locate_for(point, picture, labels.plain(claim.label), self.visual)
        near = [prompt for prompt in found if not isinstance(prompt, Box) or prompt.holds(point)]
        masks = await asyncio.gather(*(self.teachers.mask(picture, prompt) for prompt in near))
        masks = [mask for mask in masks if _in_mask(point, mask)]
        return Checked(claim, "hit" if masks else "miss" if found else "absent", picture, point, masks)

    async def _check_event(self, claim: Claim) -> Checked:
        assert claim.start is not None and claim.end is not None
        video = self.scene.video
        if claim.end <= claim.start:
            return Checked(claim, "malformed")
        if not (video and 0 <= claim.start < video.duration and claim.end <= video.duration + END_SLACK):
            return Checked(claim, "outside")
        frames = await self.scenes.segment(self.scene, claim.start, min(claim.end, video.duration))
        holds = await self.teachers.holds(self.scene.key, frames, claim.label)
        return Checked(claim, "hit" if holds else "false", frames=frames)

    async def _fits_any(self, hit: Checked, earlier: Sequence[Checked]) -> bool:
        """In a video, place and wording can both move. New words that fit an earlier hit name that same thing."""
        for other in earlier:
            if other.finding == "repeat":
                continue
            if other.frames and await self.teachers.holds(self.scene.key, other.frames, hit.claim.label):
                return True
            if other.picture and other.point and other.picture != hit.picture:
                if (await self._look(hit.claim, other.picture, other.point)).masks:
                    return True
        return False


def _comparable(a: Claim, b: Claim) -> bool:
    return (a.kind, a.image) == (b.kind, b.image)


def _plainly_same(a: Checked, b: Checked) -> bool:
    words = labels.content_words(a.claim.label), labels.content_words(b.claim.label)
    if a.picture is None or a.picture != b.picture:
        return words[0] == words[1]
    assert a.point and b.point
    if any(_in_mask(a.point, mask) for mask in b.masks) and any(_in_mask(b.point, mask) for mask in a.masks):
        return True
    first, second = _union(a.masks), _union(b.masks)
    # A part of an object is a claim of its own, unless the labels share a word.
    whole = min(first.sum(), second.sum()) if words[0] & words[1] else (first | second).sum()
    return bool((first & second).sum() > SAME_OVERLAP * whole)


def _in_mask(point: Point, mask: Mask) -> bool:
    rows, columns = mask.shape
    return bool(mask[min(rows - 1, int(point.y * rows + 1e-9)), min(columns - 1, int(point.x * columns + 1e-9))])


def _union(masks: Sequence[Mask]) -> Mask:
    centres = (np.arange(GRID) + 0.5) / GRID
    return np.any([mask[np.ix_(*((centres * side).astype(int) for side in mask.shape))] for mask in masks], axis=0)
