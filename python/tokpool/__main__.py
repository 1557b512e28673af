import sys

from tokpool._cli.cli import main

sys.exit(main())
