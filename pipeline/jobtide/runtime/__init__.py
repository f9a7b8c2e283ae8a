"""`jobtide run`: the roles, their supervision, and the delivery of alerts."""
