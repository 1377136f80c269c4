# SPDX-License-Identifier: Apache-2.0
"""Loads a pretrained teacher's weights, all of them or none."""

from threading import Lock
from typing import Any

LOADING = Lock()  # for every model of a process: transformers patches torch's globals while it builds one


def load_weights(model_class: Any, name: str, device: str, dtype: str = "float32") -> Any:
    model, report = model_class.from_pretrained(name, dtype=dtype, output_loading_info=True)
    missing = report["missing_keys"]
    if missing:  # transformers would fill them with random numbers
        raise ValueError(f"it lacks {len(missing)} weights, such as {min(missing)}")
    return model.to(device).eval().requires_grad_(False)
