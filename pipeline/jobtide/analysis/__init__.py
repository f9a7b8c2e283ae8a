"""Questions about a lake, shared by the commands and the page."""
