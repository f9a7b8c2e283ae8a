"""The input of a chaos run, as it grows."""

import gzip
import queue
import random
import shutil
import threading

from tests.support import simulation
from tests.support.simulation import T0, captured

CLUSTERS = ("north", "south", "east", "logged")
ROTATIONS = ("renamed", "dated", "gzipped", "copied and emptied")


class Feeder(threading.Thread):
    """Appends polls, and a log, to files that are tailed. Writes stop at arbitrary bytes.

    The files in `input` suffer the `orders`, and those in `whole` do not.
    """

    def __init__(self, folder, seed):
        super().__init__(daemon=True)
        self.folder, self.random, self.finished = folder, random.Random(seed), threading.Event()
        self.orders, self._rotations = queue.Queue(), 0
        for name in ("input", "whole"):
            (folder / name).mkdir(parents=True)

    def order(self, what, cluster):
        self.orders.put((what, cluster))
        self.orders.join()

    def run(self):
        held = dict.fromkeys(CLUSTERS, "") | {"logged": captured(T0)}
        jobs = {cluster: [] for cluster in CLUSTERS}
        self._append("whole", "logged", captured(T0))
        for shift in range(1 << 30):
            start = T0 + 640 * shift
            for cluster in CLUSTERS:
                new = simulation.history(self.random, 15, first=100 + 15 * shift, start=start)
                jobs[cluster] = [*jobs[cluster][-100:], *new]
            for at in range(start, start + 640, 80):
                finishing = self.finished.wait(0.25)
                # Orders are spaced, as two wild times in a row bear each other out.
                order, target = self.orders.get() if at % 320 == 80 and not self.orders.empty() else (None, None)
                for cluster in CLUSTERS:
                    text = simulation.controller_log(new) * (at == start)
                    if cluster != "logged":
                        text = simulation.poll(jobs[cluster], at, min_job_age=50)
                    self._append("whole", cluster, text)
                    if cluster == target and order in ROTATIONS:
                        self._append("input", cluster, held[cluster])
                        self._rotate(cluster, order)
                        held[cluster] = captured(T0) * (cluster == "logged")
                    elif cluster == target:
                        text = text.replace(captured(at), captured(at + 90 * 365 * 86400))
                    held[cluster] += text
                    cut = len(held[cluster]) if finishing else self.random.randint(0, len(held[cluster]))
                    self._append("input", cluster, held[cluster][:cut])
                    held[cluster] = held[cluster][cut:]
                if order:
                    self.orders.task_done()
                if finishing:
                    return

    def _append(self, folder, cluster, text):
        with (self.folder / folder / f"{cluster}.txt").open("a") as file:
            file.write(text)

    def _rotate(self, cluster, how):
        self._rotations += 1
        path = self.folder / "input" / f"{cluster}.txt"
        copy = path.with_name(f"{path.name}{'-2025' if how == 'dated' else '.'}{self._rotations:04}")
        if how == "copied and emptied":
            shutil.copy2(path, copy)
            path.write_text("")
        else:
            path.rename(copy)
        if how == "gzipped":
            (packed := copy.with_name(f"{copy.name}.gz")).write_bytes(gzip.compress(copy.read_bytes(), 1))
            shutil.copystat(copy, packed)
            copy.unlink()
