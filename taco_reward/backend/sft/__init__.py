# SPDX-License-Identifier: Apache-2.0
"""The cold start, on verl's SFT trainer."""
