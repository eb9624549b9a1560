"""Every row of the kernel table, in order."""

from bench import antialias, argmax, features, histogram, preproc, transforms, value_histogram

CASES = {
    **preproc.CASES,
    **antialias.CASES,
    **histogram.CASES,
    **transforms.CASES,
    **argmax.CASES,
    **value_histogram.CASES,
    **features.CASES,
}
