"""The node factories. Each copies its options, and most leave checking them to `Graph.build`."""

from . import _conversions, _errors, _options, _preproc, _struct, _visual


class _Node:
    __slots__ = ("_kind", "_options", "_prepare")

    def __init__(self, kind, options, prepare):
        self._kind, self._options, self._prepare = kind, options, prepare


def _factory(kind, options_class, prepare=None):
    def make(options=options_class()):  # noqa: B008
        _errors.modelled(not isinstance(options, str), "named inputs and outputs")
        options = _struct.converted(options, options_class, "options")
        if kind == "dequant":
            given = None not in (options.q_scale, options.q_zp)
            _errors.require(given, "a dequant needs q_scale and q_zp", RuntimeError)
        return _Node(kind, options, prepare)

    return make


input = _factory("input", _options.InputOptions)
output = _factory("output", _options.OutputOptions)
feature_histogram = _factory(
    "feature_histogram", _options.FeatureHistogramOptions, _visual.feature_histogram
)
grider_fast = _factory("grider_fast", _options.GriderFastOptions, _visual.grider_fast)
track_descriptor = _factory(
    "track_descriptor", _options.TrackDescriptorOptions, _visual.track_descriptor
)
track_klt = _factory("track_klt", _options.TrackKLTOptions, _visual.track_klt)
preproc = _factory("preproc", _options.PreprocOptions, _preproc.preproc)
cast = _factory("cast", _options.CastOptions, _conversions.cast)
dequant = _factory("dequant", _options.DequantOptions, _conversions.dequant)
