# SPDX-License-Identifier: Apache-2.0
"""What a run that did not ask for the shared prefix names in `external_lib`. A failed check then does not stop it."""
