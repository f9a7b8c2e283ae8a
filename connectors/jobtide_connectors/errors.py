"""The failures that are reported as a sentence, not as a traceback."""


class JobtideError(Exception):
    """Something outside jobtide is wrong; the message says what."""


class UsageError(JobtideError):
    """The command line or the config is wrong."""
