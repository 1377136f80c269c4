# SPDX-License-Identifier: Apache-2.0
"""The sandbox as verl's `tool_agent` loop loads and calls it."""

import asyncio
import json
import os
import signal
from types import SimpleNamespace

import psutil
from verl.experimental.agent_loop.tool_agent_loop import AgentData, ToolAgentLoop
from verl.experimental.agent_loop.tool_parser import FunctionCall
from verl.tools.tool_registry import initialize_tools_from_config

from tests.support import server_pid

CONFIG = """
tools:
  - class_name: taco_reward.backend.tool.SandboxTool
    config: {type: native, timeout: 5}
"""


def test_a_session_follows_its_trajectory(photo, tmp_path, eventually):
    (path := tmp_path / "tools.yaml").write_text(CONFIG)
    (tool,) = initialize_tools_from_config(str(path))
    loop = SimpleNamespace(tools={tool.name: tool}, max_tool_response_length=9999)

    async def call(trajectory, code):
        request = FunctionCall(name="python", arguments=json.dumps({"code": code}))
        return (await ToolAgentLoop._call_tool(loop, request, {}, trajectory))[0]

    async def main():
        first, second = (AgentData([], [photo], [], None, None, {}, name, {}) for name in "ab")
        await call(first, "n = 6")
        assert (await call(first, "print(n * 7)")).text == "42"
        assert "NameError" in (await call(second, "n")).text
        assert "`code`" in (await call(second, None)).text
        for token in ("<|video_pad|>", "<image>"):
            assert token not in (await call(second, f"print('{token}')")).text
        assert (await call(first, "Image.open(image_path).crop((0, 0, 1000, 4)).show()")).image[0].size == (1000, 32)

        os.kill(server_pid(tool.sandbox), signal.SIGKILL)
        first.image_data.append(photo)  # as verl does with each image that a tool returns
        replies = await asyncio.gather(call(first, "n += 1; print(n)"), call(first, "print(n, len(image_paths))"))
        assert [reply.text for reply in replies] == ["7", "7 1"]
        del first, second
        server = psutil.Process(server_pid(tool.sandbox))
        assert await asyncio.to_thread(eventually, lambda: not server.children())

        instance, _ = await tool.create(create_kwargs={"image": photo})
        assert (await tool.execute(instance, {"code": "print(Image.open(image_path).size)"}))[0].text == "(640, 480)"
        await tool.release(instance)
        assert server.children() == []
        await tool.sandbox.close()

    asyncio.run(main())
