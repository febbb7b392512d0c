"""Imported by a process, this sets its wall clock ahead."""

import time

import time_machine

time_machine.travel(time.time() + 2 * 86400).start()
