"""`python -m tdcfm`, which is also how `torchrun -m tdcfm` starts it."""

from tdcfm.cli import main

if __name__ == "__main__":
    main()
