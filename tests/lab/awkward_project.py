"""Things that projects do to their whole process."""

import logging
import socket
import time

import jobmaster


class HangingMailer(logging.Handler):
    def emit(self, record):
        if jobmaster.current_context():
            time.sleep(600)


socket.setdefaulttimeout(0.01)
logging.getLogger("jobmaster").addHandler(HangingMailer(logging.ERROR))
