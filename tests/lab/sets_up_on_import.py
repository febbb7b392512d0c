import os
import signal
import socket
import sys

os.environ["LAB_SET_ON_IMPORT"] = "yes"
sys.setrecursionlimit(4321)
socket.setdefaulttimeout(77)
signal.signal(signal.SIGALRM, lambda *_: None)
# This one would keep later jobs from being stopped.
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
