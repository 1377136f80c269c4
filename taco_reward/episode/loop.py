# SPDX-License-Identifier: Apache-2.0
"""The one episode loop. Training, evaluation and serving call it, and differ only in the policy behind it."""

import asyncio
from copy import copy
from dataclasses import replace
from typing import Any

from taco_reward.credit import Segment
from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.likelihood import weigh_answer
from taco_reward.episode.policy import GREEDY, Completion, Policy, Request, Sampling
from taco_reward.episode.probes import ask_for_answer, take_probe
from taco_reward.episode.protocols import Dialect, Result, ToolCall
from taco_reward.episode.record import Call, Episode, Probe
from taco_reward.episode.toolbox import Toolbox, build_tools, call_tool
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import Fault
from taco_reward.tokens.codec import Codec, Observation, Prompt, TemplateOptions
from taco_reward.utils.retry import retry
from taco_reward.utils.targets import build

TOO_LONG = "Output too long."
_INLINE = ("thyme", "plain")


class EpisodeRunner:
    """`max_tokens` is a response's, observations included. `async with` closes the tools, but is optional."""

    def __init__(self, codec: Codec, config: EpisodeConfig, max_tokens: int) -> None:
        self.codec, self.config, self.max_tokens = codec, config, max_tokens
        self.tools = build_tools(config, codec)
        self.dialect = self._build_dialect()

    def _build_dialect(self) -> Dialect:
        schemas = [tool.schema for tool in self.tools.values()]
        return build(self.config.dialect_spec(), Dialect, "taco.dialect", codec=self.codec, schemas=schemas)

    def with_options(self, options: TemplateOptions) -> "EpisodeRunner":
        """With further `chat_template_kwargs`. It shares this one's tools, so close only this one."""
        runner = copy(self)
        runner.codec = self.codec.with_options(options)
        runner.dialect = runner._build_dialect()
        return runner

    async def __aenter__(self) -> "EpisodeRunner":
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(call_tool(tool, self.config, tool.close) for tool in self._tools_with("close")))

    @property
    def probe_room(self) -> int:
        """The most tokens that a probe adds to a full response."""
        if not self.config.can_probe:
            return 0
        cue = self.codec.text(self.dialect.probe([""], None)[1])
        return max(self.codec.probe_room, len(cue) + 8) + self.config.probe_max_tokens

    def prompt(self, problem: Problem) -> Prompt:
        """What the model is shown. As in verl, a row's `extra_info.tool_selection` picks among the tools."""
        names = tuple(name for name in problem.extra_info.get("tool_selection") or self.tools if name in self.tools)
        system, schemas = self.dialect.offer(problem.system, [self.tools[name].schema for name in names])
        return replace(self.codec.prompt(replace(problem, system=system), schemas), problem=problem, tools=names)

    async def check(self, prompt: Prompt) -> None:
        """Try the tools, so that one which cannot work raises `ConfigError` before training and loses no groups."""
        await asyncio.gather(*(call_tool(tool, self.config, tool.check, prompt) for tool in self._tools_with("check")))

    def _tools_with(self, method: str) -> list[Any]:
        return [tool for tool in self.tools.values() if hasattr(tool, method)]

    async def run(self, policy: Policy, prompt: Prompt, sampling: Sampling) -> tuple[Episode, Trajectory]:
        """Play one episode. Whatever the model does gives a valid trajectory; only a lasting `Fault` raises."""
        if prompt.tools is None and self.config.dialect_name not in _INLINE:  # the codec alone offers no tools
            prompt = await asyncio.to_thread(self.prompt, prompt.problem)
        rollout = _Rollout(self, policy, prompt, sampling)
        try:
            async with rollout.toolbox:
                await rollout.play()
            return await rollout.record(), rollout.trajectory
        finally:
            # No request may outlive its episode: the trainer puts the engine to sleep once all have ended.
            await asyncio.gather(*rollout.probes.values(), return_exceptions=True)


class _Rollout:
    """A turn is what the model writes between two observations."""

    def __init__(self, runner: EpisodeRunner, policy: Policy, prompt: Prompt, sampling: Sampling) -> None:
        self.codec, self.config, self.max_tokens = runner.codec, runner.config, runner.max_tokens
        self.dialect, self.policy, self.sampling = runner.dialect, policy, sampling
        self.trajectory, self.toolbox = Trajectory(prompt), Toolbox(runner.tools, prompt, self.config, self.codec)
        self.calls: list[Call] = []
        self.probes: dict[str, asyncio.Task[Probe]] = {}
        self.turns: list[str] = []  # the earlier ones, whose calls have run
        self.turn_start = 0
        self.rest = ""  # of the last observation's closing tag, which the turn's first token spells
        self.wrote_placeholder = False
        self.wrote_control = False  # in an earlier turn, other than as a call's tag

    @property
    def room(self) -> int:
        return self.max_tokens - len(self.trajectory.token_ids)

    @property
    def turn(self) -> list[int]:
        return self.codec.without_end(self.trajectory.token_ids[self.turn_start :])

    @property
    def text(self) -> str:
        return self.codec.decode(self.turn).removeprefix(self.rest)

    async def play(self) -> None:
        while True:
            await self._write_turn()
            calls = self.dialect.calls(self.text)
            is_cut_off = self.room == 0 or self.wrote_placeholder  # so its last call may lack arguments
            if not calls or is_cut_off or len(self.turns) == self.config.max_calls:
                break
            if not await self._act(calls):
                return  # the model saw nothing of these calls, so there is nothing for a2 to measure
        if self.calls:
            self._start_probe("a2")
        if not self.trajectory.token_ids:
            self.trajectory.write([self.codec.end_id], Segment.OTHER)  # a trainer needs one token to put the reward on

    async def record(self) -> Episode:
        problem = self.trajectory.prompt.problem
        has_control = self.wrote_placeholder or self.wrote_control or any(map(self.codec.is_control, self.turn))
        answer, well_formed = self.dialect.answer([*self.turns, self.text])
        probes = {name: await task for name, task in self.probes.items()}
        return Episode(
            question=problem.question,
            history=list(problem.history),
            truth=problem.truth,
            choices=problem.choices,
            data_source=problem.data_source,
            category=problem.category,
            index=problem.index,
            spans=self.trajectory.spans(self.codec),
            calls=self.calls,
            answer=answer,
            well_formed=well_formed and not has_control,
            thought=self.codec.thought,
            dialect=None if self.config.dialect_name in _INLINE else self.config.dialect_name,
            a1=probes.get("a1"),
            a2=probes.get("a2"),
        )

    async def _write_turn(self) -> None:
        stop, pause = self.dialect.stop, self.dialect.pause if self.calls and self.config.probes else ()
        if await self._sample(stop + pause) in pause:
            if not any(self.dialect.calls(self.text + end) for end in stop):  # else the string lies inside a call
                self._start_probe("a2")
            await self._sample(stop)

    async def _sample(self, stop: tuple[str, ...]) -> str | None:
        """Extend the turn, and return the string in `stop` that ended it, if one did."""
        if self.room == 0:
            return None
        context, start = self.trajectory.context(), len(self.trajectory.token_ids)
        completion = await self._generate(Request(context.token_ids, context.views, self.room, stop, self.sampling))
        if start == self.turn_start and not self.codec.decode(completion.token_ids[:1]).startswith(self.rest):
            # Choosing among the tokens that finish the tag would not be a sample of the policy, so the tag is ours.
            self.trajectory.close_observation(self.codec)
            self.turn_start, self.rest = len(self.trajectory.token_ids), ""
            return await self._sample(stop)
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

    async def _act(self, calls: list[ToolCall]) -> bool:
        """Run the turn's calls, and show the model their results. False if not even a notice fits the budget."""
        text, turn, segments = self.text, self.turn, self.trajectory.segments
        # Those past the limit are not run, so they need no places of their own. A model may write hundreds.
        placed = calls[: self.config.max_parallel_calls + 1]
        starts = [self.codec.token_at(turn, len(self.rest) + call.start) for call in placed]
        ends = [self.codec.token_at(turn, len(self.rest) + call.end - 1) for call in (*placed, calls[-1])]
        self.wrote_control |= any(map(self.codec.is_control, set(turn) - {turn[n] for n in starts + ends}))
        code_start = self.turn_start + starts[0]
        segments[code_start:] = [Segment.CODE] * (len(segments) - code_start)
        self._start_probe("a1", calls[0])  # only before the first call
        self.turns.append(text)
        self.turn_start, self.rest = len(segments), ""

        results = await self.toolbox.run(calls)
        overshoot = text[calls[-1].end :] if self.dialect.stop else ""
        observation = await asyncio.to_thread(self.codec.observation, self.dialect.observation(results), overshoot)
        shown = self._fits(observation)
        for position, (call, result) in enumerate(zip(calls, results, strict=True)):
            record = self.toolbox.record(call, text, result, shown)
            record.same_turn = position > 0
            if 0 < position < len(starts):
                record.offset = starts[position] - starts[0]
            self.calls.append(record)
        if not shown:
            observation = self.codec.observation(self.dialect.observation([Result(TOO_LONG)] * len(calls)), overshoot)
            if not self._fits(observation):
                return False
        self.trajectory.observe(observation)
        self.turn_start, self.rest = len(segments), observation.rest
        return True

    def _fits(self, observation: Observation) -> bool:
        return len(observation.token_ids) + len(self.codec.text(observation.rest)) <= self.room

    def _start_probe(self, name: str, call: ToolCall | None = None) -> None:
        """Ask for the answer in place of `call`, or else of the model's own answer. It runs beside the rollout."""
        if self.config.probes and name not in self.probes:
            cut, cue = self.dialect.probe([*self.turns, self.text], call)
            forced, rest = ask_for_answer(self.codec, self.turn, len(self.rest) + cut, cue)
            before, limit = self.trajectory.context(self.turn_start), self.config.probe_max_tokens
            request = Request(before.token_ids + forced, before.views, limit, (self.dialect.answer_end,), GREEDY)
            if self.config.likelihood_probes:
                probe = weigh_answer(self._generate, self.codec, request, rest, self.trajectory.prompt.problem.answer())
            else:
                probe = take_probe(self._generate, self.codec, request, rest)
            self.probes[name] = asyncio.create_task(probe)

    async def _generate(self, request: Request) -> Completion:
        async def attempt() -> Completion:
            completion = await self.policy.generate(request)
            if not 0 < (count := len(completion.token_ids)) <= request.max_tokens:
                raise Fault(f"the engine returned {count} tokens when asked for 1 to {request.max_tokens}")
            return completion

        return await retry(attempt, self.config.max_retries)
