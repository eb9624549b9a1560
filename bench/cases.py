"""Every row of the kernel table, in order."""

from bench import antialias, argmax, histogram, preproc

CASES = {
    **preproc.CASES,
    **antialias.CASES,
    **histogram.CASES,
    **argmax.CASES,
}
