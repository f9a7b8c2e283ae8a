"""Publishes a lake's tables to Apache Iceberg. It needs the extra `jobtide[iceberg]`."""
