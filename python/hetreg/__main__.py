"""`python -m hetreg`."""

from hetreg.cli import main

raise SystemExit(main())
