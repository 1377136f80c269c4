# SPDX-License-Identifier: Apache-2.0
"""Call formats: how a model asks for a tool, and how it is shown the result."""
