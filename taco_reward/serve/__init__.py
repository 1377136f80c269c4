# SPDX-License-Identifier: Apache-2.0
"""The episode loop behind an OpenAI-compatible endpoint. `app.py` has the routes, and is the place to start."""
