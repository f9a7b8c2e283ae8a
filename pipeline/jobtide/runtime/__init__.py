"""The shells around the core: ingest, the embedded pipeline, and the roles on Kafka."""
