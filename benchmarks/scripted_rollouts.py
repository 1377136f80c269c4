# SPDX-License-Identifier: Apache-2.0
"""What `trainer_step` gives both of its runs: a rollout server that follows a script, a zoom tool and a reward.

The model decodes every token for real. Each rollout thinks, crops the photo once, and answers.
"""

import json
import random
from collections import Counter
from dataclasses import replace
from typing import Any

from verl.tools.base_tool import BaseTool
from verl.tools.schemas import ToolResponse

from benchmarks.probe_cost import Script, ScriptedDecoder
from benchmarks.trainer_step import QUESTIONS
from taco_reward.backend.cpu import rollout
from taco_reward.episode.policy import Completion, Request

CALL = "<tool_call>\n{}\n</tool_call>"
THOUGHTS = [85 + 26 * n for n in range(8)]  # in tokens. With the call, its crop and the answer, 205 to 387 or so


class Zoom(BaseTool):
    async def execute(self, instance_id: str, parameters: dict[str, Any], **kwargs: Any) -> Any:
        corner = parameters["at"]
        crop = kwargs["agent_data"].image_data[0].crop((corner, corner, corner + 196, corner + 196))
        return ToolResponse(image=[crop]), 0.0, {}


def compute_score(solution_str: str, ground_truth: str, **_: Any) -> float:
    return float(f"<answer>{ground_truth}</answer>" in solution_str)


class ScriptedServer(rollout.CpuServer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._policy.decoder.__class__ = ScriptedDecoder
        self._decode, self._tokenizer = self._policy.generate, self._policy.processor.tokenizer
        self._policy.generate = self._follow_script  # type: ignore[method-assign]
        self._begun: Counter[bool] = Counter()

    async def _follow_script(self, request: Request) -> Completion:
        prompt, _, written = self._tokenizer.decode(request.token_ids).partition("<|im_start|>assistant\n")
        is_easy, is_probe = QUESTIONS[1] in prompt, request.sampling.temperature == 0
        if not written:
            number = self._begun[is_easy] % len(THOUGHTS)
            self._begun[is_easy] += 1
            thought = "".join(random.Random(number).choices("0123456789", k=THOUGHTS[number]))
            call = json.dumps({"name": "zoom", "arguments": {"at": 99 * number}})
            text = f"{number}{thought}\n{CALL.format(call)}<|im_end|>"
        else:
            # Before its call a rollout is wrong, so that every token of a hard question's group has an advantage.
            answer = "yes" if is_easy or (int(written[0]) % 2 and "<tool_response>" in written) else "no"
            text = f"<answer>{answer}</answer>" if is_probe else f"<answer>{answer}</answer><|im_end|>"
            begun = written[written.rfind("<answer") :] if written.endswith(("<answer", "<answer>")) else ""
            text = text.removeprefix(begun)
        token_ids = self._tokenizer.encode(text, add_special_tokens=False)
        return await self._decode(replace(request, sampling=Script(token_ids=iter(token_ids))))


rollout.CpuServer = ScriptedServer  # type: ignore[misc,assignment]
