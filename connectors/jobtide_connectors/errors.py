"""The failures that are reported as a sentence, not as a traceback."""


class JobtideError(Exception):
    """Something outside jobtide is wrong. The message says what it is."""


class UsageError(JobtideError):
    """The command line or the config is wrong."""


class Damaged(JobtideError):
    """A file that jobtide wrote no longer holds what was written."""


class TooMuch(JobtideError):
    """A poll asked for more than fits in one reply, or than the scheduler allows."""


class NoAnswer(JobtideError):
    """A poll ran out of time."""


class HttpError(JobtideError):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"the server answered with HTTP status {status}")
        self.status, self.body = status, body  # the body may hold a secret, so it is not in the message
