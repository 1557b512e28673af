import sys

from tokpool._cli.arguments import main

sys.exit(main())
