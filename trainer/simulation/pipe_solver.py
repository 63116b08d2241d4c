"""Water hammer by the method of characteristics.

With impedance B and friction R, each joint sends H + BQ - RQ|Q| downstream and H - BQ + RQ|Q| upstream, to arrive
one step later. Valves and leaks are orifices, Q = c sqrt(H). Cavitation is not modelled.
"""

from collections.abc import Iterator

import numpy as np

from pipehark.edge.dsp.jit import kernel
from pipehark.errors import InputError
from pipehark.hardware.stream import Floats
from pipehark.trainer.simulation.pipe import GRAVITY_M_S2, KPA_PER_M, Control, Line, Run

_STEPS_AT_ONCE = 1 << 16
_SETTLING_TRANSITS = 30  # for a pump's ripple to fill the pipe before the run begins


def solve(line: Line, run: Run) -> Iterator[Floats]:
    """The run's noise-free pressures in kPa, in blocks shaped (samples, sensors)."""
    solver = _Solver(line, run)
    settling = round(_SETTLING_TRANSITS * line.transit_s * line.rate_hz) if line.pump else 0
    block = max(1, _STEPS_AT_ONCE // line.steps_per_sample)
    for start in range(-settling, 0, block):
        solver.advance(start, min(start + block, 0))
    count = round(run.duration_s * line.rate_hz)
    for start in range(0, count, block):
        yield solver.advance(start, min(start + block, count))


def pressures_kpa(line: Line, run: Run) -> Floats:
    """`solve`, in one array."""
    return np.concatenate(list(solve(line, run)))


class _Solver:
    def __init__(self, line: Line, run: Run) -> None:
        self._line, self._run, self._phase = line, run, 0.0
        outflow = run.flow_m3_s or line.flow_m3_s
        drawn = 0.0 if line.offtake_m is None else line.offtake_share * outflow
        offtake = line.node(line.offtake_m or 0)
        self._impedance = line.wave_speed_m_s / (GRAVITY_M_S2 * line.area_m2)
        self._friction = line.friction_factor(outflow) * line.reach_m / (2 * GRAVITY_M_S2 * line.diameter_m)
        self._friction /= line.area_m2**2
        flow = np.where(np.arange(line.reaches) < offtake, outflow + drawn, outflow)
        head = line.head_m - np.r_[0, np.cumsum(self._friction * flow**2)]
        if head[-1] <= 0:
            raise InputError(
                f"{outflow * 1000:.3g} L/s would lose {line.head_m - head[-1]:.0f} m to friction, more than the "
                f"line's {line.head_m:g} m of head: lower the flow, or raise the head or the diameter"
            )
        self._outlet = outflow / np.sqrt(head[-1])
        self._offtake = drawn / np.sqrt(head[offtake])
        holes = [line.node(leak.position_m) for leak in run.leaks]
        self._holes = [leak.fraction * outflow / np.sqrt(head[at]) for leak, at in zip(run.leaks, holes, strict=True)]
        self._nodes, self._column_of = np.unique([offtake, *holes], return_inverse=True)

        self._suction, self._shutoff, self._curve = line.head_m, 0.0, 0.0
        if line.pump:
            self._suction = line.pump.suction_share * line.head_m
            self._shutoff = line.pump.shutoff_ratio * (line.head_m - self._suction)
            self._curve = (self._suction + self._shutoff - line.head_m) / flow[0] ** 2
        # Every loss goes as the square of the flow, so another speed scales the steady state exactly.
        drive = (self._suction + run.pump_speed**2 * self._shutoff) / (self._suction + self._shutoff)
        head, flow = head * drive, flow * np.sqrt(drive)
        push = self._impedance * flow - self._friction * flow**2
        self._down, self._up = np.r_[head[:-1] + push, 0], np.r_[0, head[1:] - push]

    def advance(self, start: int, stop: int) -> Floats:
        line, every = self._line, self._line.steps_per_sample
        step_s = 1 / (line.rate_hz * every)
        time_s = np.arange(start * every, stop * every, dtype=np.float64) * step_s
        orifices = np.zeros((len(time_s), len(self._nodes)))
        orifices[:, self._column_of[0]] = self._offtake * self._setting("offtake", time_s, 1.0)
        for leak, size, column in zip(self._run.leaks, self._holes, self._column_of[1:], strict=True):
            orifices[:, column] += size * np.clip((time_s - leak.onset_s) / max(leak.opening_s, step_s), 0, 1)
        inlet = np.full(len(time_s), self._suction)
        if line.pump:
            speed = self._setting("pump", time_s, self._run.pump_speed)
            phase = self._phase + 2 * np.pi * line.pump.ripple_hz * step_s * np.cumsum(speed)
            self._phase = phase[-1] % (2 * np.pi)
            ripple = line.pump.ripple_share * (line.head_m - self._suction) * np.sin(phase)
            inlet += speed**2 * (self._shutoff + ripple)
        outlet = self._outlet * self._setting("valve", time_s, 1.0)
        sensors = np.minimum(np.array(line.sensors_m) / line.reach_m, line.reaches)
        pipe = (self._impedance, self._friction, self._curve)
        return KPA_PER_M * _march(self._down, self._up, pipe, inlet, outlet, self._nodes, orifices, sensors, every)

    def _setting(self, control: Control, time_s: Floats, first: float) -> Floats:
        times_s, values = [0.0], [first]
        for move in self._run.moves:
            if move.control == control:
                times_s += [move.onset_s, move.onset_s + move.duration_s]
                values += [values[-1], move.to]
        return np.interp(time_s, times_s, values)


@kernel
def _march(
    down: np.ndarray,
    up: np.ndarray,
    pipe: tuple[float, float, float],
    inlet: np.ndarray,
    outlet: np.ndarray,
    nodes: np.ndarray,
    orifices: np.ndarray,
    sensors: np.ndarray,
    every: int,
) -> np.ndarray:
    """Advance `down` and `up` in place, a step for each value of `inlet`, reading the sensors' heads every so often."""
    impedance, friction, curve = pipe
    last = len(down) - 1
    readings = np.empty((len(inlet) // every, len(sensors)))
    head, flow_in, flow_out = np.empty(last + 1), np.zeros(last + 1), np.zeros(last + 1)
    admittance = 0.5 / impedance
    for step in range(len(inlet)):
        for i in range(last - 1):
            head[i + 1] = 0.5 * (down[i] + up[i + 2])
            flow_in[i + 1] = flow_out[i + 1] = admittance * (down[i] - up[i + 2])
        for column in range(len(nodes)):
            i = nodes[column]
            lost = _discharge(head[i], impedance / 2, orifices[step, column])
            head[i] -= impedance / 2 * lost
            flow_in[i] += lost / 2
            flow_out[i] -= lost / 2
        drive = inlet[step] - up[1]
        if curve > 0:  # a pump, whose check valve lets nothing back
            drive = max(drive, 0.0)
        flow_out[0] = 2 * drive / (impedance + np.sqrt(impedance**2 + 4 * curve * drive))
        head[0] = up[1] + impedance * flow_out[0]
        flow_in[last] = _discharge(down[last - 1], impedance, outlet[step])
        head[last] = down[last - 1] - impedance * flow_in[last]
        for i in range(last + 1):
            down[i] = head[i] + flow_out[i] * (impedance - friction * abs(flow_out[i]))
            up[i] = head[i] - flow_in[i] * (impedance - friction * abs(flow_in[i]))
        if step % every == 0:
            for sensor in range(len(sensors)):
                i = min(int(sensors[sensor]), last - 1)
                readings[step // every, sensor] = head[i] + (sensors[sensor] - i) * (head[i + 1] - head[i])
    return readings


@kernel
def _discharge(head: float, impedance: float, orifice: float) -> float:
    """The flow Q = orifice * sqrt(head - impedance * Q)."""
    half = impedance * orifice / 2
    return orifice * (np.sqrt(half**2 + max(head, 0.0)) - half)
