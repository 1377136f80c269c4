# SPDX-License-Identifier: Apache-2.0
"""One episode: think, code, observe, answer, and the two probes."""
