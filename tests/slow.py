"""Which tests are slow. `.ci/run` runs those once, and `make test` leaves them out.

A test is slow if it has the mark `slow`, or if the table here does not keep it. Only sweeps and
long end-to-end tests belong in either: every feature keeps its main tests in `make test`.
"""

from collections import Counter, defaultdict

# How many of a test's cases are kept, by file and by test.
KEPT = {
    "cli/qualify/test_qualify.py": {"test_every_case_passes_and_the_report_says_on_what": 0},
    "client/test_buffers.py": {
        "test_a_quota_refuses_by_name_and_recovers": 1,
        "test_what_is_written_is_read": 12,
    },
    "client/test_signals.py": {"test_an_interrupt_at_any_moment_leaves_the_client_whole": 1},
    "daemon/devices/test_faults.py": {
        "test_a_killed_daemon_ends_every_wait_and_is_no_obstacle_to_the_next": 2,
        "test_a_silent_client_is_dropped": 0,
        "test_three_faults_close_their_session_and_no_other": 1,
    },
    "daemon/executor/test_lifetimes.py": {"test_only_completion_ends_a_lease": 8},
    "daemon/executor/test_state_machine.py": {"test_every_history_keeps_the_lifetime_rules": 0},
    "daemon/rpc/test_callers.py": {"test_a_caller_that_is_not_in_the_way_may_stall": 1},
    "daemon/rpc/test_grpc_traps.py": {
        "test_a_call_past_its_deadline_keeps_its_buffers": 0,
        "test_a_stalled_execute_call_ends_even_if_nobody_waits": 0,
    },
    "daemon/session/test_budget.py": {
        "test_a_prepared_job_on_its_own_buffers_outlasts_a_full_budget": 1
    },
    "daemon/session/test_cancelling.py": {"test_no_cancel_leaves_anything": 2},
    "daemon/session/test_channel.py": {"test_a_client_that_never_reads_is_expelled": 0},
    "daemon/test_plans.py": {"test_little_work_is_done_between_two_chances_to_pause": 12},
    "media/images/test_encoded.py": {
        "test_common_pictures_skip_pillows_memory_and_get_its_pixels": 20
    },
    "media/video/decoding/live/test_http_input.py": {
        "test_a_recording_in_a_live_format_is_never_looped": 1,
        "test_hls_plays_until_it_is_a_recording": 2,
        "test_hls_that_stalls_does_not_repeat_its_last_segment": 0,
    },
    "media/video/decoding/recordings/test_losses.py": {
        "test_a_pause_is_no_loss": 8,
        "test_a_pipe_and_longer_sound": 5,
        "test_a_single_cell_that_is_overwritten": 1,
        "test_a_truncated_recording_gives_what_it_has": 4,
        "test_an_end_that_is_overwritten": 5,
        "test_damage_inside_is_counted_marked_and_logged": 14,
    },
    "media/video/decoding/test_pictures.py": {"test_colours_come_back": 14},
    "media/video/network/test_access.py": {
        "test_a_camera_that_is_forbidden_does_not_hold_up_the_accounts_others": 1,
        "test_a_changed_password_is_tried_twice_however_many_share_it": 1,
        "test_a_late_camera_that_refuses_at_first_is_tried_again_later": 1,
        "test_a_pin_holds_on_every_connection": 1,
        "test_video_that_flows_outlives_a_change_of_password": 1,
    },
    "media/video/network/test_quirks.py": {
        "test_a_nonce_that_expires_unannounced_keeps_its_session": 0
    },
    "ops/argmax/test_kernel.py": {"test_any_dtype_layout_and_axis": 1},
    "ops/box_decode/test_kernel.py": {
        "test_a_damaged_field_is_refused_by_name": 4,
        "test_the_screen_misses_no_lone_score": 6,
        "test_values_that_are_not_finite": 2,
    },
    "ops/box_decode/test_kernel_checks.py": {
        "test_an_empty_scene_is_empty_as_logits_as_probabilities_and_as_zeros": 3,
        "test_the_model_refuses_what_the_firmware_does": 2,
    },
    "ops/histogram/test_kernel.py": {
        "test_every_tail_where_the_method_changes": 2,
        "test_large_images_and_batches": 7,
    },
    "ops/preproc/test_kernel.py": {
        "test_camera_frames": 3,
        "test_every_format_with_every_interpolation": 6,
        "test_every_row_length_up_to_two_windows": 1,
        "test_every_spread_of_taps_with_every_tail": 2,
        "test_the_widest_rows_fit_in_scratch": 2,
        "test_whole_ratios_from_even_and_odd_origins": 1,
    },
    "ops/preproc/test_kernel_antialias.py": {
        "test_extremes_equal_pillow": 8,
        "test_the_most_scratch": 1,
    },
    "ops/test_kernel_validation.py": {
        "test_a_damaged_field_is_refused_by_name": 8,
        "test_random_damage_never_escapes_the_ports": 2,
    },
    "ops/test_refusals.py": {"test_refusal": 97, "test_the_limits_themselves_are_admitted": 13},
    "ops/tracker/test_kernel.py": {
        "test_a_damaged_field_is_refused_by_name": 4,
        "test_every_window": 5,
    },
    "ops/transforms/test_kernel.py": {
        "test_a_job_that_is_large_enough_to_prefetch_the_next_block": 1,
        "test_any_dtype_layout_and_rank": 2,
        "test_every_channel_count_near_a_vector": 2,
        "test_every_row_length_of_compact_bfloat16_pixels": 1,
        "test_tensors_of_many_blocks": 5,
    },
    "ops/transforms/test_sdk.py": {"test_both_targets_give_the_models_bytes": 9},
    "ops/value_histogram/test_kernel.py": {
        "test_on_and_beside_every_edge_of_a_domain": 1,
        "test_on_and_beside_every_irregular_edge": 4,
    },
    "pipelines/test_apply.py": {"test_refused_pictures_do_not_wait_for_the_garbage_collector": 0},
    "pipelines/test_cameras.py": {
        "test_a_heavy_watch_has_few_jobs_and_pays_for_what_it_holds": 0,
        "test_a_loops_times_rise_from_lap_to_lap": 1,
    },
    "pipelines/test_faults.py": {
        "test_a_publisher_that_keeps_killing_its_decoder_is_closed": 0,
        "test_only_a_picture_that_kills_its_decoder_alone_is_blamed": 0,
        "test_recordings_that_do_not_all_fit_take_turns": 1,
        "test_without_the_camera_extra_only_video_is_refused": 0,
    },
    "pipelines/test_recordings.py": {
        "test_an_edit_list": 0,
        "test_every_codec_whole_damaged_and_cut": 3,
    },
    "pipelines/test_settings.py": {"test_a_mistake_stops_the_daemon_with_one_line": 4},
    "test_start_up.py": {
        "test_ctrl_c_ends_the_demo_and_its_starting_daemon_in_silence": 0,
        "test_ctrl_c_while_a_command_loads": 1,
        "test_ctrl_c_while_a_daemon_waits_for_its_firmware": 0,
        "test_ctrl_c_while_a_program_loads_the_sdk": 1,
        "test_ctrl_c_while_a_program_waits_for_its_daemon": 1,
    },
}


def slow_among(items):
    """Those of pytest's items that the table does not keep."""
    cases = defaultdict(list)
    for item in items:
        file = item.nodeid.partition("::")[0].removeprefix("tests/")
        if item.originalname in KEPT.get(file, ()):
            cases[file, item.originalname].append(item)
    for (file, name), all_cases in cases.items():
        kept = most_varied(all_cases, KEPT[file][name])
        yield from (case for case in all_cases if case not in kept)


def most_varied(cases, count):
    """So many cases, in which each value of each parameter has its turn before any has another."""

    def values(case):
        parameters = case.callspec.params if hasattr(case, "callspec") else {}
        return [(name, id(value)) for name, value in parameters.items()]

    def staleness(case):
        counts = [turns[value] for value in values(case)]
        return -counts.count(0), sum(counts)

    left, chosen, turns = list(cases), [], Counter()
    while left and len(chosen) < count:
        chosen.append(min(left, key=staleness))
        left.remove(chosen[-1])
        turns.update(values(chosen[-1]))
    return chosen
