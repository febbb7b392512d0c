"""Makes a worker take its host for a Mac."""

import platform

platform.system = lambda: "Darwin"
