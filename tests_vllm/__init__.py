# SPDX-License-Identifier: Apache-2.0
"""The tests that need vLLM. `make test-vllm` runs these; docs/training.md says what they cover."""

import os

# Before vLLM loads: no usage report, no search for this machine's outside address, and no compiler.
os.environ.update(
    VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", VLLM_LOGGING_LEVEL="ERROR", TORCHDYNAMO_DISABLE="1"
)
