"""A file system of the harness's own, which can be filled up and can lose its power."""

import fcntl
import os
import struct
import subprocess
import tempfile
from pathlib import Path

_SHUT_DOWN, _WITHOUT_FLUSHING = 0x8004587D, 2  # ext4's ioctl for tests of just this


class Disk:
    """It needs root and loop devices. Without them the folder is an ordinary one, and `is_own` is false."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        self._image = Path(tempfile.mkstemp(dir=folder.parent, suffix=".img")[1])
        os.truncate(self._image, 600 << 20)
        self.is_own = self._run("mkfs.ext4", "-q", "-m0", "-i4096", self._image) and self._mount()

    def cut_power(self):
        """From here on nothing is written, and what was not synced is lost."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        fcntl.ioctl(descriptor, _SHUT_DOWN, struct.pack("I", _WITHOUT_FLUSHING))
        os.close(descriptor)

    def boot(self):
        assert self._run("umount", self.folder) and self._mount()

    def close(self):
        if self.is_own:
            assert self._run("umount", "--lazy", self.folder)
        self._image.unlink()

    def _mount(self):
        # Without ext4's kindness to programs that rename a file which they have not synced.
        return self._run("mount", "-o", "loop,noauto_da_alloc", self._image, self.folder)

    @staticmethod
    def _run(*command):
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        return subprocess.run(["env", *command], capture_output=True, env=env).returncode == 0
