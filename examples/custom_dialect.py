# SPDX-License-Identifier: Apache-2.0
"""A call format of your own: `<call>rotate degrees=90</call><result>…</result>`, inside the thought.

python -m recipe.taco.main taco.dialect=examples/custom_dialect.py:Inline \\
    +taco.tools.rotate=examples/custom_tool.py:Rotate …
"""

import re
from collections.abc import Sequence

from taco_reward.dialects.plain import Plain
from taco_reward.episode.protocols import Part, Result, Schema, ToolCall


class Inline(Plain):  # which brings the probes and the rules of <think>…</think><answer>…</answer>
    stop: tuple[str, ...] = ("</call>",)

    def offer(self, system: str | None, schemas: Sequence[Schema]) -> tuple[str | None, Sequence[Schema]]:
        tools = [each["function"] for each in schemas]
        forms = [" ".join([tool["name"], *(f"{key}=N" for key in tool["parameters"]["properties"])]) for tool in tools]
        offer = "Reason inside <think></think>." + "".join(f" There you may write <call>{f}</call>." for f in forms)
        return f"{system}\n{offer}" if system else offer, ()

    def calls(self, turn: str) -> list[ToolCall]:
        if "</think>" in turn or not (found := re.search(r"<call>(\w+)(.*?)</call>", turn)):
            return []
        arguments = {key: int(value) for key, value in re.findall(r"(\w+)=(\d{1,9})", found[2])}
        return [ToolCall(found[1], arguments, *found.span())]

    def observation(self, results: Sequence[Result]) -> list[Part]:
        return ["<result>", results[0].text, *results[0].images, "</result>"]
