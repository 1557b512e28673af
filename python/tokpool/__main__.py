import sys

from tokpool._check.cli import main

sys.exit(main())
