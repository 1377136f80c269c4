# SPDX-License-Identifier: Apache-2.0
"""Runs a transformers model in this process, for a policy and for a chat model alike."""
