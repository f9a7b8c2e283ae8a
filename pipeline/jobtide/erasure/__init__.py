"""Takes forgotten people and expired jobs out of the files of a lake."""
