"""The option classes, with the real fields and defaults."""

import numpy as np

from . import _enums as enums
from ._struct import Field, Struct, fixed


class InputOptions(Struct, unmodelled="preprocess_meta use_simaai_pool"):
    payload_type = enums.PayloadType.Auto
    format = enums.Format.Auto
    width = height = depth = max_width = max_height = max_depth = -1
    caps_override = buffer_name = ""
    memory_policy = enums.InputMemoryPolicy.Auto
    # With one item in flight, these change no result.
    is_live = do_timestamp = block = True
    pool_min_buffers, pool_max_buffers = 1, 2
    fps_n, fps_d, stream_type, max_bytes = fixed(0), fixed(1), fixed(0), fixed(0)


class OutputOptions(Struct, unmodelled="combine_policy latest every_frame clocked"):
    max_buffers, drop, sync = 4, False, fixed(False)


class RunOptions(
    Struct, unmodelled="advanced power_monitor run_export graph_run_export on_input_drop"
):
    preset = fixed(enums.RunPreset.Balanced)
    overflow_policy = fixed(enums.OverflowPolicy.Block)
    output_memory = enums.OutputMemory.Auto
    queue_depth, input_timeout_ms, startup_preflight = 4, -1, True


class _Visual(Struct):
    width = height = debug = num_buffers = 0
    batch_size, element_name = 1, ""


class _Grid(_Visual):
    max_features, grid_x, grid_y, min_px_dist = 500, 8, 6, 10


class FeatureHistogramOptions(_Visual):
    input_name, output_name = "input_image", "output_hist"


class GriderFastOptions(_Grid):
    threshold = 30
    input_name, output_name = "input_image", "output_features"


class TrackDescriptorOptions(_Grid):
    threshold, descriptor_words = 30, 8
    input_name = "input_image"
    features_output_name, descriptors_output_name = "output_features", "output_descriptors"


class TrackKLTOptions(_Grid):
    num_points, win_half, max_iters, max_level = 0, 10, 30, 3
    detect_new_features, fast_threshold = fixed(0), 30
    prev_image_name, cur_image_name, input_points_name = "prev_image", "cur_image", "input_points"
    output_points_name, output_status_name = "output_points", "output_status"
    output_features_name = "output_features"


class CastOptions(Struct):
    direction = enums.CastDirection.Bf16ToFp32
    element_name, silent, num_buffers = "", True, 0


class DequantOptions(Struct):
    q_scale, q_zp = Field(None, float), Field(None, int)
    element_name, stage_id, num_buffers = "", "", 0
    model_managed, num_buffers_model, num_buffers_locked = fixed(False), fixed(0), fixed(False)


class PreprocOptions(Struct, unmodelled="has_input_shape has_output_shape has_slice_shape"):
    input_shape, output_shape, slice_shape = (Field([], [int]) for _ in range(3))
    scaled_width = scaled_height = pad_value = num_buffers = 0
    normalize = aspect_ratio = tessellate = dynamic_input_dims = single_output_handoff = True
    q_scale, q_zp = Field(None, float), Field(None, int)
    channel_mean, channel_stddev = Field([0.0] * 3, [np.float32]), Field([1.0] * 3, [np.float32])
    input_img_type, output_img_type, output_dtype = "", "RGB", "INT16"
    scaling_type, padding_type = "BILINEAR", "CENTER"
    element_name, next_cpu, upstream_name = "", "CVU", "decoder"
    batch_size, input_offset, input_stride, output_stride = fixed(1), fixed(0), fixed(1), fixed(1)
    graph_name, node_name, cpu = fixed("preproc"), fixed("preproc"), fixed("CVU")
    debug, graph_input_name = fixed("EVXX_DBG_DISABLED"), fixed("input_image")
    num_buffers_model, num_buffers_locked = fixed(0), fixed(False)
    model_managed_contract = fixed(False)

    def set_input_shape(self, shape):
        self.input_shape = shape

    def set_output_shape(self, shape):
        self.output_shape = shape

    def set_slice_shape(self, shape):
        self.slice_shape = shape


class InferenceTerminalPolicy(
    Struct, unmodelled="last_stage_index last_stage_name last_plugin_id last_processor"
):
    mla_only = False


class PreprocessOptions(
    Struct,
    unmodelled="""input_max_width input_max_height input_max_depth resize color_convert
    layout_convert normalize quantize tessellate transforms preset""",
):
    kind, enable = enums.InputKind.Auto, enums.AutoFlag.Auto


class ModelOptions(
    Struct,
    unmodelled="""decode_type decode_type_option score_threshold nms_iou_threshold top_k superpoint
    num_classes boxdecode_original_width boxdecode_original_height boxdecode_resize_mode verbose
    processcvu processmla advanced_execution""",
):
    preprocess, inference_terminal = Field(PreprocessOptions()), Field(InferenceTerminalPolicy())
    upstream_name, name_suffix, cleanup_extracted_model_data = fixed("decoder"), "", fixed(True)


class ModelRouteOptions(Struct, unmodelled="advanced_execution"):
    include_input, include_output, expose_all_outputs = (fixed(False) for _ in range(3))
    upstream_name, name_suffix, buffer_name = fixed(""), "", fixed("")


__all__ = ["InferenceTerminalPolicy", *(name for name in dir() if name.endswith("Options"))]
