# SPDX-License-Identifier: Apache-2.0
"""Another project for verl, in the shape of verl-recipe's DeepEyes: a dataset, a template, a tool and a reward."""

import re

import yaml
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import ToolResponse
from verl.utils.dataset.rl_dataset import RLHFDataset

SYSTEM = "Look closely."
# It takes the text of a turn with calls only as a string, and knows calls only when it is given the tools.
TEMPLATE = """
{%- macro show(content) %}{% if content is string %}{{ content }}{% else %}{% for part in content %}
  {{- '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}
{%- endfor %}{% endif %}{% endmacro %}
{%- for message in messages %}
  {{- '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\\n' }}
  {%- if tools and message.tool_calls %}
    {{- message.content + '\\n<tool_call>\\n' }}{{ message.tool_calls[0].function | tojson }}{{ '\\n</tool_call>' }}
  {%- elif message.role == 'tool' %}{{ '<tool_response>\\n' + show(message.content) + '\\n</tool_response>' }}
  {%- else %}{{ show(message.content) }}{% endif %}
  {%- if tools and loop.first %}{{ ' Tools: ' + tools | map(attribute='function.name') | join(', ') }}{% endif %}
  {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}
""".strip()


class Photos(RLHFDataset):
    def __getitem__(self, item):
        row = super().__getitem__(item)
        (photo,) = [part["image"] for part in row["raw_prompt"][-1]["content"] if part["type"] == "image"]
        row["raw_prompt"] = [{"role": "system", "content": SYSTEM}, row["raw_prompt"][-1]]
        return row | {"agent_name": "tool_agent", "tools_kwargs": {"corner": {"create_kwargs": {"photo": photo}}}}


class Corner(BaseTool):
    """It has no image but the one that the dataset hands it."""

    async def create(self, instance_id=None, create_kwargs=None):
        return create_kwargs["photo"], ToolResponse()

    async def execute(self, photo, parameters, **_):
        return ToolResponse(image=[photo.crop((0, 0, parameters["side"], parameters["side"]))]), 0.0, {}


def declare_tool(folder):
    parameters = {"type": "object", "properties": {"side": {"type": "integer"}}, "required": ["side"]}
    schema = {"type": "function", "function": {"name": "corner", "description": "", "parameters": parameters}}
    tool = {"class_name": f"{__name__}.Corner", "config": {"type": "native"}, "tool_schema": schema}
    (folder / "tools.yaml").write_text(yaml.safe_dump({"tools": [tool]}))
    return folder / "tools.yaml"


def compute_score(data_source, solution_str, ground_truth, extra_info):
    """A right answer earns a half more after a call."""
    is_right = re.findall("<answer>(.*?)</answer>", solution_str) == [ground_truth]
    return is_right * (1.5 if "<tool_call>" in solution_str else 1)
