# SPDX-License-Identifier: Apache-2.0
"""The quickstarts' shared parts: a tiny model, and the stages that train and measure it."""
