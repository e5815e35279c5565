"""`python -m lrl`."""

from lrl.cli import main

main()
