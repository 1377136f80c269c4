# SPDX-License-Identifier: Apache-2.0
"""The default teachers, on a machine with GPUs and on one without."""

from typing import Any

_SMALL_VLM = {"model": "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"}
PROFILES: dict[str, dict[str, Any]] = {
    "gpu": {
        "device": "cuda",
        "detector": "IDEA-Research/grounding-dino-base",
        "segmenter": "facebook/sam2.1-hiera-large",
        "pointer": {"model": "Qwen/Qwen3-VL-8B-Instruct", "url": "http://127.0.0.1:8001/v1"},
        "judge": {"model": "Qwen/Qwen3-VL-32B-Instruct", "url": "http://127.0.0.1:8002/v1"},
    },
    "cpu": {
        "device": "cpu",
        "detector": "google/owlvit-base-patch32",
        "segmenter": "facebook/sam2.1-hiera-tiny",
        "pointer": None,
        "judge": _SMALL_VLM,
    },
}
