"""A file system of the harness's own, which can be filled up and can lose its power."""

import os
import subprocess


def _run(*command):
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    return subprocess.run(["env", *command], capture_output=True, env=env).returncode == 0


class Disk:
    """It needs root and loop devices. Without them the folder is an ordinary one, and `is_own` is false."""

    def __init__(self, folder):
        self.folder, self._image = folder, folder.with_suffix(".img")
        folder.mkdir(parents=True)
        self._image.touch()
        os.truncate(self._image, 600 << 20)
        self.is_own = _run("mkfs.ext4", "-q", "-m0", "-i4096", "-Elazy_itable_init=0", self._image) and self._mount()

    def cut_power(self):
        """Keeps only what has reached the device. Its writers must have been killed."""
        written = self._image.with_suffix(".written")
        assert _run("cp", "--sparse=always", self._image, written) and _run("umount", self.folder)
        written.replace(self._image)
        assert self._mount()

    def close(self):
        if self.is_own:
            assert _run("umount", "--lazy", self.folder)
        self._image.unlink()

    def _mount(self):
        # By default ext4 covers for programs that do not sync: it flushes renamed files, and everything every 5 s.
        return _run("mount", "-o", "loop,noauto_da_alloc,commit=600", self._image, self.folder)
