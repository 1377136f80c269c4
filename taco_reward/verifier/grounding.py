# SPDX-License-Identifier: Apache-2.0
"""Computes the grounding score: whether cited points lie on their objects, and cited events happen."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from random import Random

from taco_reward.data.problem import Visual
from taco_reward.episode.record import Claim, Finding, ScoredClaim
from taco_reward.tokens.coordinates import Extent
from taco_reward.verifier import labels
from taco_reward.verifier.claims import lies_inside
from taco_reward.verifier.regions import Region
from taco_reward.verifier.scenes import Scene, Scenes
from taco_reward.verifier.teacher_client import TeacherClient
from taco_reward.verifier.teachers.protocols import Box, Picture, Point
from taco_reward.video import Frame

END_SLACK = 0.05  # seconds by which a rounded time may pass a video's end
SAME_OVERLAP = 0.5


@dataclass
class Checked:
    """A claim with the evidence for its finding."""

    claim: Claim
    finding: Finding
    picture: Picture | None = None
    point: Point | None = None
    regions: list[Region] = field(default_factory=list)  # those that the point lies in
    frames: list[Frame] = field(default_factory=list)

    @cached_property
    def words(self) -> set[str]:
        return labels.content_words(self.claim.label)

    def scored(self) -> ScoredClaim:
        score = float(self.finding in ("hit", "repeat"))
        return ScoredClaim(**self.claim.model_dump(include=set(Claim.model_fields)), score=score, finding=self.finding)


def grounding_score(claims: Sequence[ScoredClaim]) -> float:
    """The share of the claims that hold, times the best relevance. Without relevance, that is their plain mean.

    A hit counts for its relevance and a false claim for 1, so idle hits dilute nothing. The share alone would be 1 for
    a lone hit of any weight, and a sum in place of the best would let many slight hits add up.
    """
    hits = [1 if claim.bearing is None else claim.bearing for claim in claims if claim.finding == "hit"]
    false = sum(not claim.score and claim.finding != "past_cap" for claim in claims)
    if any(claim.finding == "past_cap" for claim in claims):
        # A query that found only repeats took another's place in the sample. Rewording a hit must hide no false claim.
        repeats = {_query(claim) for claim in claims if claim.finding == "repeat"}
        false += len(repeats - {_query(claim) for claim in claims if claim.finding == "hit"})
    return max(hits) * (sum(hits) / (sum(hits) + false)) if any(hits) else 0.0


def _query(claim: Claim) -> Hashable:
    """What a teacher is asked. The points on all 24 coins of a picture share one search for "coin"."""
    return claim.kind, labels.plain(claim.label), claim.image, claim.t, claim.start, claim.end


@dataclass(frozen=True)
class Grounder:
    teachers: TeacherClient
    scenes: Scenes
    scene: Scene
    visual: Visual
    extents: Sequence[Extent]

    async def score(self, claims: Sequence[Claim], cap: int, seed: str) -> list[ScoredClaim]:
        """Past `cap` queries, a sample of them is checked. Any change to `seed` draws another."""
        queries = list(dict.fromkeys(map(_query, claims)))
        sampled = set(Random(seed.encode(errors="replace")).sample(queries, min(cap, len(queries))))

        async def check_if_sampled(claim: Claim) -> Checked:
            return await self.check(claim) if _query(claim) in sampled else Checked(claim, "past_cap")

        checked = await asyncio.gather(*map(check_if_sampled, claims))
        hits = [entry for entry in checked if entry.finding == "hit"]
        # Among hits alone the mean is 1 however they are counted, so no teacher need be asked which are the same.
        matters = len(hits) < len(checked)
        distinct: list[Checked] = []
        for hit in hits:
            earlier = [other for other in distinct if _comparable(other.claim, hit.claim)]
            if any(_plainly_same(other, hit) for other in earlier) or (matters and await self._fits_any(hit, earlier)):
                hit.finding = "repeat"
            else:
                distinct.append(hit)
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
        in_time = claim.t is None or (video and 0 <= claim.t <= video.duration + END_SLACK)
        if not (in_time and lies_inside(claim, self.extents)):
            return Checked(claim, "outside")
        if video:
            picture = await self.scenes.frame(self.scene, min(claim.t or 0, video.duration))
        else:
            picture = self.scene.pictures[claim.image - 1]
        width, height = self.extents[claim.image - 1]
        return await self._look(claim, picture, Point(claim.x / width, claim.y / height))

    async def _look(self, claim: Claim, picture: Picture, point: Point) -> Checked:
        found = await self.teachers.locate_for(point, picture, labels.plain(claim.label), self.visual)
        near = [prompt for prompt in found if not isinstance(prompt, Box) or prompt.holds(point)]
        regions = await asyncio.gather(*(self.teachers.region(picture, prompt) for prompt in near))
        regions = [region for region in regions if region.holds(point)]
        return Checked(claim, "hit" if regions else "miss" if found else "absent", picture, point, regions)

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
            if other.frames and await self.teachers.holds(self.scene.key, other.frames, hit.claim.label):
                return True
            if other.picture and other.point and other.picture != hit.picture:
                if (await self._look(hit.claim, other.picture, other.point)).regions:
                    return True
        return False


def _comparable(a: Claim, b: Claim) -> bool:
    return (a.kind, a.image) == (b.kind, b.image)


def _plainly_same(a: Checked, b: Checked) -> bool:
    if a.picture is None or a.picture != b.picture:
        return a.words == b.words
    assert a.point and b.point
    if any(region.holds(a.point) for region in b.regions) and any(region.holds(b.point) for region in a.regions):
        return True
    first, second = (reduce(or_, (region.samples for region in hit.regions)) for hit in (a, b))
    # A part of an object is a claim of its own, unless the labels share a word.
    whole = min(first.bit_count(), second.bit_count()) if a.words & b.words else (first | second).bit_count()
    return (first & second).bit_count() > SAME_OVERLAP * whole
