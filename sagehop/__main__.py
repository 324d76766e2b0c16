"""`python -m sagehop`."""

from sagehop.cli import main

main()
