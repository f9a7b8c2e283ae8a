"""What every long-running role needs: a shutdown signal, timers, counters and background upkeep."""
