"""The work behind an administrator's one-off commands, such as `check` and `status`."""
