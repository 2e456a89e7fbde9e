project: speechgrade
provider: local
registry: ../.speechgrade/feast/registry.db
offline_store:
  type: duckdb
online_store:
  type: sqlite
  path: ../.speechgrade/feast/online.db
entity_key_serialization_version: 3
