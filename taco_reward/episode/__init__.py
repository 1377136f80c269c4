# SPDX-License-Identifier: Apache-2.0
"""The episode loop, the protocols that it is built on, and the record that it leaves."""
