"""The program that runs jobs on a stock board, through pyneat."""
