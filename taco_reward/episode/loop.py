# SPDX-License-Identifier: Apache-2.0
"""The one episode loop. Training and evaluation differ only in the policy behind it."""

import asyncio
from dataclasses import dataclass

from taco_reward.credit import Segment
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import GREEDY, Completion, Policy, Request, Sampling
from taco_reward.episode.probes import ask_for_answer, finish_tag
from taco_reward.episode.record import Call, Episode, Probe
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import Fault
from taco_reward.sandbox import AsyncSandbox
from taco_reward.tokens import grammar
from taco_reward.tokens.codec import Codec, Observation, Prompt
from taco_reward.tokens.grammar import ANSWER, ANSWER_END, CODE, CODE_END, THINK, THINK_END
from taco_reward.tools.python import ReplayingSession
from taco_reward.utils.retry import retry

TOO_LONG = "Output too long."


@dataclass(frozen=True)
class EpisodeRunner:
    codec: Codec
    sandbox: AsyncSandbox | None  # None if `config` allows no call
    config: EpisodeConfig
    max_tokens: int  # of a response, observations included

    async def run(self, policy: Policy, prompt: Prompt, sampling: Sampling) -> tuple[Episode, Trajectory]:
        """Play one episode. Whatever the model does gives a valid trajectory; only a lasting `Fault` raises."""
        rollout = _Rollout(self, policy, prompt, sampling)
        try:
            async with ReplayingSession(self.sandbox, prompt.originals, self.config.max_retries) as session:
                await rollout.play(session)
            return await rollout.record(), rollout.trajectory
        finally:
            # No request may outlive its episode: the trainer puts the engine to sleep once all have ended.
            await asyncio.gather(*rollout.probes.values(), return_exceptions=True)


class _Rollout:
    """A turn is what the model writes between two observations."""

    def __init__(self, runner: EpisodeRunner, policy: Policy, prompt: Prompt, sampling: Sampling) -> None:
        self.codec, self.config, self.max_tokens = runner.codec, runner.config, runner.max_tokens
        self.policy, self.sampling = policy, sampling
        self.trajectory = Trajectory(prompt)
        self.calls: list[Call] = []
        self.probes: dict[str, asyncio.Task[Probe]] = {}
        self.prose = ""  # all that the model wrote, less the code that ran
        self.turn_start = 0
        self.wrote_placeholder = False
        self.rest = ""  # of the last observation's closing tag, until the next token has spelt it

    @property
    def room(self) -> int:
        return self.max_tokens - len(self.trajectory.token_ids)

    @property
    def turn(self) -> list[int]:
        return self.codec.without_end(self.trajectory.token_ids[self.turn_start :])

    async def play(self, session: ReplayingSession) -> None:
        while True:
            await self._write_turn()
            text = self.codec.decode(self.turn)
            code = grammar.requested_code(text)
            if code is None or len(self.calls) == self.config.max_calls:
                break
            self.prose += text.partition(CODE)[0] + " "
            if not await self._call(session, code):
                return  # the model saw nothing of this call, so there is nothing for a2 to measure
        self.prose += text
        if self.calls:
            self._probe_after_calls()
        if not self.trajectory.token_ids:
            self.trajectory.write([self.codec.end_id], Segment.OTHER)  # a trainer needs one token to put the reward on

    async def record(self) -> Episode:
        problem, thought = self.trajectory.prompt.problem, self.codec.thought
        written = [t for t, segment in zip(self.trajectory.token_ids, self.trajectory.segments, strict=True) if segment]
        has_control = self.wrote_placeholder or any(map(self.codec.is_control, self.codec.without_end(written)))
        probes = {name: await task for name, task in self.probes.items()}
        a1, a2 = probes.pop("a1", None), probes.pop("a2", None)
        return Episode(
            question=problem.question,
            truth=problem.truth,
            choices=problem.choices,
            data_source=problem.data_source,
            category=problem.category,
            index=problem.index,
            spans=self.trajectory.spans(self.codec),
            calls=self.calls,
            answer=grammar.final_answer(self.prose),
            well_formed=grammar.is_well_formed(self.prose, thought) and not has_control,
            thought=thought,
            a1=a1,
            a2=a2,
            between=list(probes.values()),
        )

    async def _write_turn(self) -> None:
        # After a call, pause at </think>: a2's prefix is then complete, and it can decode beside the final answer.
        pause = self.calls and self.config.probes
        if await self._sample((CODE_END, THINK_END) if pause else (CODE_END,)) == THINK_END:
            if CODE not in self.codec.decode(self.turn):
                self._probe_after_calls()
            await self._sample((CODE_END,))

    async def _sample(self, stop: tuple[str, ...]) -> str | None:
        """Extend the turn, and return the tag in `stop` that ended it, if one did."""
        if self.room == 0:
            return None
        context, rest, self.rest = self.trajectory.context(), self.rest, ""
        completion = await self._generate(Request(context.token_ids, context.views, self.room, stop, self.sampling))
        if not self.codec.decode(completion.token_ids[:1]).startswith(rest):
            # Choosing among the tokens that finish the tag would not be a sample of the policy, so the tag is ours.
            self.trajectory.close_observation(self.codec)
            self.turn_start = len(self.trajectory.token_ids)
            return await self._sample(stop)
        start = len(self.trajectory.token_ids)
        self.trajectory.write(completion.token_ids, Segment.POST if self.calls else Segment.PRE, completion.log_probs)

        # Cut here as well, because an engine may run a few tokens past a stop string.
        turn = self.trajectory.token_ids[self.turn_start :]
        ends = {tag: self.turn_start + found.stop for tag in stop if (found := self.codec.find(turn, tag))}
        tag = min(ends, key=ends.__getitem__, default=None)
        if tag:
            self.trajectory.cut(ends[tag])

        # A placeholder with no image behind it would crash every later forward pass, so the response ends before it.
        for position, token in enumerate(self.trajectory.token_ids[start:], start):
            if token in self.codec.media_ids:
                self.trajectory.cut(position)
                self.wrote_placeholder = True
                return None
        return tag

    async def _call(self, session: ReplayingSession, code: str) -> bool:
        """Run the turn's code. False if not even a notice fits the budget."""
        segments = self.trajectory.segments
        turn = self.turn
        found = self.codec.find(turn, CODE)
        assert found is not None
        code_start = self.turn_start + found.start
        segments[code_start:] = [Segment.CODE] * (len(segments) - code_start)
        if not self.calls:
            self._start_probe("a1", CODE)
        elif self.config.credit_per_call:
            self._start_probe(f"after call {len(self.calls)}", CODE)

        result = await session.run(code)
        text = "\n".join(filter(None, (result.stdout.strip(), result.error)))
        observation = await asyncio.to_thread(self.codec.observation, text, result.images, turn)
        shown = self._fits(observation)
        call = Call(code=code, stdout=result.stdout, error=result.error, images=len(result.images), shown=shown)
        self.calls.append(call)
        if not shown:
            observation = self.codec.observation(TOO_LONG, turn=turn)
            if not self._fits(observation):
                return False
        self.trajectory.observe(observation)
        self.turn_start, self.rest = len(self.trajectory.token_ids), observation.rest
        return True

    def _fits(self, observation: Observation) -> bool:
        return len(observation.token_ids) + len(self.codec.text(observation.rest)) <= self.room

    def _probe_after_calls(self) -> None:
        if "a2" not in self.probes:
            text = self.codec.decode(self.turn)
            self._start_probe(
                "a2", min((tag for tag in (THINK_END, ANSWER) if tag in text), key=text.find, default=None)
            )

    def _start_probe(self, name: str, tag: str | None) -> None:
        """Ask for the answer in place of this turn's `tag`, or at its end."""
        if not self.config.probes:
            return
        turn = self.turn
        has_opened = tag == THINK_END or THINK in self.prose + self.codec.decode(turn)
        forced, rest = ask_for_answer(self.codec, turn, tag, has_opened)
        before = self.trajectory.context(self.turn_start)
        limit = self.config.probe_max_tokens + bool(rest)  # the token that ends the tag may hold none of the answer
        request = Request(before.token_ids + forced, before.views, limit, (ANSWER_END,), GREEDY)
        self.probes[name] = asyncio.create_task(self._probe(request, rest))

    async def _probe(self, request: Request, rest: str) -> Probe:
        completion = await finish_tag(self._generate, self.codec, request, rest)
        written = self.codec.without_end(completion.token_ids)
        text = self.codec.decode(written).removeprefix(rest)
        return Probe(
            text=grammar.probe_answer(text),
            truncated=len(written) == request.max_tokens and ANSWER_END not in text,
            context_tokens=None if completion.cached_tokens is None else len(request.token_ids),
            cached_tokens=completion.cached_tokens,
        )

    async def _generate(self, request: Request) -> Completion:
        async def attempt() -> Completion:
            completion = await self.policy.generate(request)
            if not 0 < (count := len(completion.token_ids)) <= request.max_tokens:
                raise Fault(f"the engine returned {count} tokens when asked for 1 to {request.max_tokens}")
            return completion

        return await retry(attempt, self.config.max_retries)
