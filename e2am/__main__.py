import sys

from e2am.cli import main

sys.exit(main())
