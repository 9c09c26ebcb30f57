"""`python -m gpunoise`"""

from gpunoise.cli.app import main

main()
