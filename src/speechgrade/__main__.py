from speechgrade.entry.cli import script

raise SystemExit(script())
