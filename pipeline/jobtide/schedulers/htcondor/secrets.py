"""Where HTCondor prints a job's environment and arguments. `Cmd` has only the program, which names the job."""

from jobtide.parsing import secrets

# The ends of names, as in PreArgs and OrigEnvironment. The reason for a hold may quote the command line.
_ENDINGS = (b"args", b"arguments", b"env", b"environment", b"holdreason", b"vacatereason")


def _name_before(text: bytes) -> bytes:
    """The pattern starts after the name, because a search for a word in any case is slow."""
    return b"%b(?i:%b)" % (text, b"|".join(b"(?<=%b%b)" % (ending, text) for ending in _ENDINGS))


IN_TEXT = secrets.matches(_name_before(b' = "') + rb"(.*+)")
IN_JSON = secrets.matches(_name_before(b'":') + rb'\s*+"(%b)' % secrets.JSON_TEXT, secrets.blanked)
IN_EVENT_LOG = secrets.all_of(IN_TEXT, secrets.after(b"' with arguments ", rb"(.*+)"))
