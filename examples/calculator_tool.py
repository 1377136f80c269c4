# SPDX-License-Identifier: Apache-2.0
"""A plain verl tool, which knows nothing of TACO. `calculator_tool.yaml` declares it, and naming that file is enough:

    python -m recipe.taco.main actor_rollout_ref.rollout.multi_turn.tool_config_path=examples/calculator_tool.yaml …

`python -m examples.learn_calculator` trains a tiny text-only model with it.
"""

import operator
import re
from typing import Any

from verl.tools.base_tool import BaseTool
from verl.tools.schemas import ToolResponse

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class Calculator(BaseTool):
    async def execute(self, instance_id: str, parameters: dict[str, Any], **_: Any) -> tuple[ToolResponse, float, dict]:
        # A negative step reward marks the model's mistake. An exception would be a failure, and cost the whole group.
        if not (found := re.fullmatch(r"\s*(\d{1,99})\s*([-+*])\s*(\d{1,99})\s*", parameters["expression"])):
            return ToolResponse(text="Write it as 12 * 34."), -0.1, {}
        return ToolResponse(text=str(OPERATORS[found[2]](int(found[1]), int(found[3])))), 0.0, {}
