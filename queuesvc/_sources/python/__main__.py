"""The child that `probe` starts."""

from queuesvc._sources.python.probe import main

if __name__ == "__main__":
    main()
