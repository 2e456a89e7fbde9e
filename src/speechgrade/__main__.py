from speechgrade.entry.cli import main

raise SystemExit(main())
