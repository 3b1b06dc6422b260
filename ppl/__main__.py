"""`python -m ppl` is the `ppl` command."""

from ppl.cli import main

if __name__ == "__main__":
    main()
