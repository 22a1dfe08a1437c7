"""Runs a Spark worker until it has served an application and is idle again, so that its task ends and gives back its room."""

import json
import os
import subprocess
import sys
import time
import urllib.request

STATUS = "http://{SPARK_LOCAL_IP}:{BORG_PORT_UI}/json/".format(**os.environ)


def has_served():
    try:
        with urllib.request.urlopen(STATUS, timeout=10) as reply:
            status = json.load(reply)
    except (OSError, ValueError):  # It is still starting.
        return False
    return status["finishedexecutors"] and not status["executors"]


worker = subprocess.Popen(sys.argv[1:])
idle_seconds = 0
while idle_seconds < 3:  # An executor that has died is replaced sooner than that.
    if worker.poll() is not None:
        sys.exit(f"the worker exited with status {worker.returncode}")
    time.sleep(1)
    idle_seconds = idle_seconds + 1 if has_served() else 0
worker.terminate()
worker.wait()
