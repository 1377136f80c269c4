# SPDX-License-Identifier: Apache-2.0
"""`taco-reward audit`: what a model's tools do for it, before any training."""
