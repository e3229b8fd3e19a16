"""`python -m trackb`, for launchers such as torchrun."""

from trackb.cli import main

if __name__ == "__main__":
    main()
