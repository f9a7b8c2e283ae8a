"""The pure side of alerting: events and the time in, alerts out. The live role and the back-test share it."""
