# SPDX-License-Identifier: Apache-2.0
"""On the path of the training runs that tests start. Each of a run's ten processes imports torch and verl.

With Python's default threshold, collecting garbage among those new objects takes a quarter of that time.
"""

import gc

gc.set_threshold(200_000)
