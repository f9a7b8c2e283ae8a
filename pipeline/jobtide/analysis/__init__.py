"""Queries and reports on a lake, shared by the commands and the web page."""
