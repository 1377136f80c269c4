# SPDX-License-Identifier: Apache-2.0
"""verl's model config, for the models that the CPU backend can serve beyond verl's own list."""

import warnings
from dataclasses import dataclass

from transformers import AutoProcessor
from verl.workers.config import HFModelConfig


@dataclass
class CpuModelConfig(HFModelConfig):
    freeze_vision_tower: bool = False

    def __post_init__(self) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to create processor: Unsupported processor type")
            super().__post_init__()
        if self.load_tokenizer and self.processor is None:  # type: ignore[has-type]
            # verl knows no SmolVLM, and would go on to train it without its images.
            path = self.local_tokenizer_path
            processor = AutoProcessor.from_pretrained(path, trust_remote_code=self.trust_remote_code)
            self.processor = processor if hasattr(processor, "image_processor") else None  # else it is the tokenizer
