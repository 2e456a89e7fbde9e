"""Typed functions from files to files. `dvc.yaml` wires them into the graph."""
