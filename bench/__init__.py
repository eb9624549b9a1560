"""Speed against peers. Run it with `make bench`, while nothing else is running."""
