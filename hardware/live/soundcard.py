"""A hydrophone on a sound card, through PortAudio. Readings are shares of full scale."""

import ctypes
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from pipehark.errors import DeviceError, require
from pipehark.hardware.live.config import SoundcardConfig, positions
from pipehark.hardware.live.driver import READ_S, Driver, Reading

FULL_SCALE = 32767 / 32768
ALSA_PERIODS = 25  # half a second; many cards allow no more than 32


class SoundcardDriver(Driver):
    """Uses blocking reads: an exception in a callback would stop the stream and tell nobody."""

    def __init__(self, config: SoundcardConfig, _folder: Path) -> None:
        super().__init__(config.device, config.rate_hz, len(config.channels))
        self.limits = [(-FULL_SCALE, FULL_SCALE)] * len(config.channels)
        self._library = _load_library()
        self._config = config
        self._positions = positions(config.channels)
        self._block_samples = max(1, round(READ_S * config.rate_hz))
        self._stream: Any = None
        self._opened_before = False

    def open(self) -> None:
        library = self._library
        try:
            if self._opened_before:
                # PortAudio lists devices only as it starts, and a card that is plugged back in may have moved.
                with suppress(library.PortAudioError):
                    library._terminate()
                library._initialize()
            self._opened_before = True
            self._stream = library.InputStream(
                device=self.name,
                samplerate=self._config.rate_hz,
                channels=max(self._positions) + 1,
                dtype="float32",
                blocksize=self._block_samples,
                latency=self._buffer_s(),
            )
            self._stream.start()
        except ValueError as error:
            raise DeviceError(f"{error}. Plug the card in; `pipehark devices` lists the names") from error
        except library.PortAudioError as error:
            raise DeviceError(f"{self.name}: {self._explain(error)}") from error
        self.adopt_rate(self._config.rate_hz, float(self._stream.samplerate))

    def read(self) -> list[Reading]:
        try:
            values, overflowed = self._stream.read(self._block_samples)
        except self._library.PortAudioError as error:
            raise DeviceError(f"{self.name} was disconnected: {error.args[0]}") from error
        problem = f"the buffer of {self.name} overflowed" if overflowed else None
        return [Reading(values[:, self._positions], broken=bool(overflowed), problem=problem)]

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close(ignore_errors=True)

    def _buffer_s(self) -> float:
        """PortAudio cuts ALSA's buffer into four periods, so a deep one would delay every block. Ask for more."""
        set_periods = getattr(ctypes.CDLL(self._library._libname), "PaAlsa_SetNumPeriods", None)
        if set_periods is None:
            return 3 * READ_S
        set_periods(ALSA_PERIODS)
        return (ALSA_PERIODS - 1) * READ_S

    def _explain(self, error: Exception) -> str:
        advice = {
            -9997: f"the card cannot sample at {self._config.rate_hz:g} Hz; try rate_hz = 48000 or 44100",
            -9998: f"the card has fewer than {max(self._positions) + 1} inputs",
            -9985: "the card is unplugged, or another program has it",
        }
        return advice.get(error.args[1] if len(error.args) > 1 else 0, str(error))


def list_cards() -> list[tuple[str, str]]:
    return [
        (card["name"], f"{card['max_input_channels']} input(s), usually {card['default_samplerate']:g} Hz")
        for card in _load_library().query_devices()
        if card["max_input_channels"]
    ]


def _load_library() -> ModuleType:
    try:
        return require("sounddevice", extra="audio", purpose="A sound card")
    except OSError as error:
        raise DeviceError("A sound card needs the PortAudio library: sudo apt install libportaudio2") from error


make_driver = SoundcardDriver
