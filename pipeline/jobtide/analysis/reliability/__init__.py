"""The reports on faults and on the reliability of nodes."""
