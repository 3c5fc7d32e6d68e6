import sys

from lit_crdp.cli import main

sys.exit(main())
