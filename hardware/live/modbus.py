"""Transmitters on a Modbus RTU line, through minimalmodbus."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import serial

from pipehark.errors import DeviceError, InputError, require
from pipehark.hardware.live.config import ModbusChannel, ModbusConfig
from pipehark.hardware.live.driver import end_codes
from pipehark.hardware.live.polling import PolledDriver
from pipehark.hardware.live.ports import close_port, open_port, port_path, unplugging

FUNCTIONS = {"holding": 3, "input": 4}
MAX_REGISTERS = 125
MAX_REST_S = 2.0
FIRST_TRIES = 3
_FRAMING_BYTES = 8 + 5 + 7  # the request, the reply without its registers, and two silences of 3.5 bytes


@dataclass
class _Request:
    """Neighbouring registers of one transmitter, read at one instant."""

    address: int
    table: str
    first: int
    count: int = 0
    channels: list[tuple[int, ModbusChannel]] = field(default_factory=list)


@dataclass
class _Rest:
    """A silent transmitter is left alone for a while.

    Its timeouts would starve the others, and a late reply could pass for the answer to the next request.
    """

    length_s: float
    until_s: float


class ModbusDriver(PolledDriver):
    def __init__(self, config: ModbusConfig, folder: Path) -> None:
        super().__init__(port_path(config.port, folder), config.rate_hz, len(config.channels))
        self.limits = [end_codes(np.dtype(channel.type)) for channel in config.channels]
        self._library = require("minimalmodbus", extra="modbus", purpose="A Modbus source")
        self._config = config
        self._port: serial.Serial | None = None
        self._instrument: Any = None
        self._rests: dict[int, _Rest] = {}
        self._requests = _plan(config.channels)
        byte_s = (9 + (config.parity != "none") + config.stop_bits) / config.baud
        self._wire_s = [(_FRAMING_BYTES + 2 * request.count) * byte_s for request in self._requests]
        if sum(self._wire_s) * config.rate_hz > 1:
            raise InputError(
                f"{self.name}: {config.baud} baud carries at most {1 / sum(self._wire_s):.3g} polls a second "
                f"of these registers; lower `rate_hz` or raise `baud`"
            )

    def open(self) -> None:
        config = self._config
        timeout_s = config.timeout_s + max(self._wire_s)
        self._port = open_port(
            self.name,
            baudrate=config.baud,
            parity=config.parity[0].upper(),
            stopbits=config.stop_bits,
            timeout=timeout_s,
            write_timeout=1.0,
        )
        self._instrument = self._library.Instrument(self._port, 1)
        for _ in range(FIRST_TRIES):
            self._rests = {}
            _, faults = self.poll()
            if len(faults) < len(config.channels):
                return
            time.sleep(timeout_s)
        raise DeviceError(f"{self.name}: {faults[0]}")

    def poll(self) -> tuple[list[float], dict[int, str]]:
        values = [math.nan] * len(self._config.channels)
        faults = {}
        for request in self._requests:
            with unplugging(self.name):
                reply = self._ask(request)
            for index, channel in request.channels:
                if isinstance(reply, str):
                    faults[index] = reply
                else:
                    values[index] = _decode(reply[channel.input - request.first :], channel)
        return values, faults

    def close(self) -> None:
        close_port(self._port)

    def _ask(self, request: _Request) -> list[int] | str:
        """The registers, or why there are none."""
        who = f"Modbus address {request.address}"
        silent = f"{who} does not answer: check its power and wiring, `address`, `baud` and `parity`"
        rest = self._rests.get(request.address)
        if rest and time.monotonic() < rest.until_s:
            return silent
        self._rests.pop(request.address, None)
        self._instrument.address = request.address
        try:
            return self._instrument.read_registers(request.first, request.count, FUNCTIONS[request.table])
        except self._library.NoResponseError:
            length_s = min(2 * (rest.length_s if rest else self._config.timeout_s), MAX_REST_S)
            self._rests[request.address] = _Rest(length_s, time.monotonic() + length_s)
            return silent
        except self._library.IllegalRequestError:
            return f"{who} refuses {request.table} register {request.first}; `input` counts from 0, so 40001 is 0"
        except self._library.SlaveReportedException:
            return f"{who} reports that it is busy or has failed"
        except self._library.ModbusException:
            return f"{who} sends damaged replies: check `baud`, `parity` and the line's termination"


def _words(channel: ModbusChannel) -> int:
    return np.dtype(channel.type).itemsize // 2


def _plan(channels: tuple[ModbusChannel, ...]) -> list[_Request]:
    requests: list[_Request] = []
    for index, channel in sorted(enumerate(channels), key=lambda item: (item[1].address, item[1].table, item[1].input)):
        last = requests[-1] if requests else None
        if (
            last is None
            or (last.address, last.table) != (channel.address, channel.table)
            or channel.input > last.first + last.count
            or channel.input + _words(channel) > last.first + MAX_REGISTERS
        ):
            requests.append(last := _Request(channel.address, channel.table, channel.input))
        last.count = max(last.count, channel.input + _words(channel) - last.first)
        last.channels.append((index, channel))
    return requests


def _decode(registers: list[int], channel: ModbusChannel) -> float:
    order = ">" if channel.word_order == "high_first" else "<"
    words = np.array(registers[: _words(channel)], dtype=f"{order}u2")
    return float(words.view(np.dtype(channel.type).newbyteorder(order))[0])  # type: ignore[arg-type]


make_driver = ModbusDriver
