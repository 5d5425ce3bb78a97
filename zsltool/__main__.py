"""`python -m zsltool`, which is also what torchrun starts."""

from zsltool.cli import main

main()
