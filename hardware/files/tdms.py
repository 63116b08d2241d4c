"""NI's TDMS files."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from pipehark.errors import InputError, require
from pipehark.hardware.files.arrays import ArrayTable
from pipehark.hardware.files.guard import library_errors
from pipehark.hardware.files.rate import agree, check_rate, roundest_rate
from pipehark.hardware.files.segments import segment_start_s
from pipehark.hardware.files.table import Rows
from pipehark.hardware.stream import Floats


class TdmsTable(ArrayTable):
    kind = "TDMS file"

    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(name)
        nptdms = require("nptdms", extra="files", purpose="Reading TDMS")
        nptdms.log.log_manager.set_level(logging.ERROR)  # what it warns of goes in our notes
        self._file = file
        self._first_rows, self._starts_s = np.zeros(1), np.zeros(1)
        self._origin_s: float | None = None
        with library_errors(name, self.kind):
            self._timing, end = _read_timing(nptdms, file)
            file.seek(0)
            # Given an open file, npTDMS ignores the .tdms_index, which hides data when it is stale.
            tdms = nptdms.TdmsFile.open(file)
            channels = [channel for group in tdms.groups() for channel in group.channels() if len(channel)]
            plain = [channel.name for channel in channels]
            for channel in channels:
                heading = channel.name if plain.count(channel.name) == 1 else f"{channel.group_name}/{channel.name}"
                self.add(heading, channel, str(channel.properties.get("unit_string", "")))
            position = file.tell()
            if tdms.file_status.incomplete_final_segment or end != file.seek(0, 2):
                self.notes.append("the file is cut short in its last segment; read all that is there")
            file.seek(position)

    def read(self, columns: list[int]) -> Iterator[Rows]:
        if self.time_column is None:
            with library_errors(self.name, self.kind):
                self._read_waveform_times([self._timing[self.arrays[column].path] for column in columns])
        return super().read(columns)

    def _read_waveform_times(self, histories: list[list[tuple[int, dict[str, Any]]]]) -> None:
        periods = {
            float(each["wf_increment"]) for history in histories for _, each in history if "wf_increment" in each
        }
        if not periods:
            self.time_problem = "no time channel and no wf_increment"
            return
        slowest_hz, fastest_hz = (check_rate(self.name, 1 / each(periods)) for each in (max, min))
        if not agree(slowest_hz, fastest_hz):
            raise InputError(
                f"{self.name}: holds rates from {slowest_hz:g} to {fastest_hz:g} Hz; choose --channels of one rate"
            )
        self.rate_hz = roundest_rate(fastest_hz, 1e-9)
        stated: dict[int, float] = {}
        for row, each in histories[0]:
            if "wf_start_time" in each:
                time_s = (each["wf_start_time"].as_datetime64() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
                if not stated or time_s != next(reversed(stated.values())):
                    stated[row] = float(time_s)
        if not stated:
            return
        self._origin_s = stated[min(stated)] - min(stated) / self.rate_hz
        rows, starts_s = [0], [0.0]
        for row, time_s in stated.items():
            due_s = starts_s[-1] + (row - rows[-1]) / self.rate_hz
            starts_s.append(segment_start_s(time_s - self._origin_s, due_s, 1 / self.rate_hz))
            rows.append(row)
        self._first_rows, self._starts_s = np.array(rows), np.array(starts_s)
        self.time_name, self.time_scales = "wf_start_time", (1.0,)

    def times(self, rows: np.ndarray) -> Floats:
        if self._origin_s is None or self.rate_hz is None:
            return super().times(rows)
        segment = np.searchsorted(self._first_rows, rows, side="right") - 1
        return self._starts_s[segment] + (rows - self._first_rows[segment]) / self.rate_hz

    def start_utc_s(self, first_s: float) -> float | None:
        return super().start_utc_s(first_s + (self._origin_s or 0))

    def close(self) -> None:
        self._file.close()


def _read_timing(nptdms: Any, file: BinaryIO) -> tuple[dict[str, list[tuple[int, dict[str, Any]]]], int]:
    """Each channel's properties as each segment set them, by first sample; and where the last segment ends.

    npTDMS keeps only the last start time, which hides pauses, so this listens in on its reader.
    """
    timing: dict[str, list[tuple[int, dict[str, Any]]]] = defaultdict(list)
    reader = nptdms.reader.TdmsReader(file)
    count_values, end = reader._update_object_metadata, 0
    before: dict[str, int] = {}

    def on_segment(segment: Any, *rest: Any) -> None:
        nonlocal end
        end = segment.next_segment_pos
        known = reader.object_metadata
        before.update(
            {each.path: known[each.path].num_values for each in segment.ordered_objects if each.path in known}
        )
        count_values(segment, *rest)

    def on_properties(properties: dict[str, Any] | None, *_: Any) -> None:
        for path, pairs in (properties or {}).items():
            timing[path].append((before.get(path, 0), {key: value for key, value in pairs if key.startswith("wf_")}))

    reader._update_object_metadata, reader._update_object_properties = on_segment, on_properties
    reader.read_metadata()
    return timing, end
