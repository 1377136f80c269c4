# SPDX-License-Identifier: Apache-2.0
"""Our agent loop, with a script in place of the rollout server. A row's question names its group's script."""

import asyncio
import os
import signal

from ray.exceptions import ActorDiedError
from verl.workers.rollout.replica import TokenOutput

from taco_reward.backend.rl.agent_loop import EpisodeAgentLoop
from taco_reward.episode.policy import Request, Sampling
from tests.support import CROP, Scripted, call, ending, server_pid

# By session: turns, a1, a2. The truth is B.
TABLE = [
    ([call(f"{CROP}; print('<|image_pad|><|video_pad|>')"), ending("B")], "A", "B"),  # useful
    ([call(), ending("A")], "B", "A"),  # misleading
    ([call(), call("1 / 0", "More."), ending("B")], "B", "B"),  # redundant
    ([call("print(1)"), ending("C")], "A", "C"),  # failed
    ([ending("B", "<think>Plain.")], None, None),  # no call
    (["<think>I give up"], None, None),  # no call, and ill-formed
]


def equal_length(session):
    """The crop moves from row to row, so that each row has position ids of its own."""
    return [call(thought="<think>" + "7" * (session + 1)), ending("B", "7" * (6 - session))], "A", "B"


class ScriptedServer:
    def __init__(self, shared, scenario, session):
        self.tools, self.scenario, self.session, self.struck = shared.runner.tools, scenario, session, False
        script = equal_length(session) if scenario == "equal" else TABLE[session]
        if scenario == "kill":
            script = (
                ([call("import time; time.sleep(1.5); print(1)"), ending("B")], "A", "B") if session == 0 else script
            )
        self.policy = Scripted(shared.runner.codec, *script)

    async def generate(self, request_id, *, prompt_ids, sampling_params, image_data):
        assert "prompt_logprobs" not in sampling_params  # it would run a GPU out of memory
        self.request_id = getattr(self, "request_id", request_id)
        assert request_id == self.request_id  # or a probe would miss the server that holds its prefix
        request = Request(prompt_ids, image_data, sampling_params["max_tokens"], sampling_params["stop"], Sampling())
        if self.session == 0:
            if self.policy.is_probe(request) and (self.scenario == "dead" or self.first_time("flaky")):
                raise ActorDiedError()
            if len(self.policy.requests) == 1 and not self.policy.is_probe(request) and self.first_time("abort"):
                return TokenOutput(token_ids=[5, 6], stop_reason="aborted")
            if self.policy.is_probe(request) and self.first_time("kill"):
                await asyncio.sleep(0.7)
                os.kill(server_pid(self.tools["python"].sandbox), signal.SIGKILL)
        completion = await self.policy.generate(request)
        versions = {"min_global_steps": 0, "max_global_steps": 0}
        return TokenOutput(**vars(completion), stop_reason="completed", extra_fields=versions)

    def first_time(self, scenario):
        strike = self.scenario == scenario and not self.struck
        self.struck |= strike
        return strike


def question_of(fields):
    return fields["raw_prompt"][-1]["content"].removeprefix("<image>")


class ScriptedAgentLoop(EpisodeAgentLoop):
    async def run(self, sampling_params, **fields):
        scenario = question_of(fields)
        if scenario == "sampled":  # by the real rollout server
            return await super().run(sampling_params, **fields)
        if scenario == "crash":
            await asyncio.sleep(1)
            os.kill(os.getpid(), signal.SIGKILL)
        self.server_manager = ScriptedServer(self.shared, scenario, fields["session_id"])
        return await super().run(sampling_params, **fields)


def use_scripts(folder, loop=ScriptedAgentLoop, recipe="taco"):
    """The override that puts this loop in the place of the recipe's."""
    target, kind = f"{loop.__module__}.{loop.__name__}", f"recipe.{recipe}.recipe.{recipe.title()}"
    (folder / "loops.yaml").write_text(f"- {{name: {recipe}_agent, _target_: {target}, recipe: {kind}}}")
    return {"actor_rollout_ref.rollout.agent.agent_loop_config_path": folder / "loops.yaml"}
