# SPDX-License-Identifier: Apache-2.0
"""Plumbing that knows nothing of episodes: settings, retries, caches and batching."""
