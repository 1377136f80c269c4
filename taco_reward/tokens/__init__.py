# SPDX-License-Identifier: Apache-2.0
"""What the model sees: prompts, images and tags as token ids, and the settings that a checkpoint saves for them."""
