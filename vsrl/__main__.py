"""`python -m vsrl`, which is how torchrun starts it."""

from vsrl.cli import main

if __name__ == "__main__":
    main()
