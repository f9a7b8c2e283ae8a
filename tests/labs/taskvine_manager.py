"""A TaskVine manager with two tasks, which exits cleanly on SIGTERM. Run it with CCTools' own Python."""

import os
import signal

from ndcctools import taskvine

assert os.environ["CATALOG_HOST"].startswith("127.0.0.1:"), "by default, managers report to a public catalog"
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
with taskvine.Manager(port=0, name="lab") as manager:
    manager.tune("update-interval", 1)
    for command in ("true", "exit 3"):
        task = taskvine.Task(command)
        task.set_category("probe")
        manager.submit(task)
    # Without a task that waits, the manager would not stay in the loop in which it reports.
    too_large = taskvine.Task("true")
    too_large.set_cores(1000)
    manager.submit(too_large)
    print(manager.port, flush=True)
    while not stopping:
        manager.wait(1)
