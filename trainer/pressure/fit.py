"""The default pressure recipe, from recordings to a model."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from pipehark.edge.model import Model
from pipehark.edge.pressure.evidence import Evidence
from pipehark.edge.pressure.front import Origin, PhysicsFront
from pipehark.errors import InputError
from pipehark.hardware.recording import Recording
from pipehark.hardware.stream import Floats
from pipehark.trainer.budget import DAY_S
from pipehark.trainer.options import Progress, TrainOptions
from pipehark.trainer.pressure import summary
from pipehark.trainer.pressure.bars import fit_bars
from pipehark.trainer.pressure.episodes import Study
from pipehark.trainer.pressure.folds import Folds
from pipehark.trainer.pressure.geometry import Geometry, check_geometry, study_line
from pipehark.trainer.pressure.operations import fit_operations
from pipehark.trainer.pressure.origins import OriginFit, find_origins
from pipehark.trainer.pressure.relations import blank_relation
from pipehark.trainer.pressure.sensitivity import smallest_fall
from pipehark.trainer.pressure.threshold import ODD, fit_cascade

MAX_SENSORS = 12


def fit_physics(recordings: Sequence[Recording], options: TrainOptions, progress: Progress) -> Model:
    info = recordings[0].info
    if len(info.channels) > MAX_SENSORS:
        raise InputError(f"a model takes up to {MAX_SENSORS} sensors, not {len(info.channels)}; choose with --channels")
    if not 0 < options.false_alarms_per_day < np.inf:
        raise InputError(f"the false-alarm budget must be above zero, not {options.false_alarms_per_day:g} a day")
    check_geometry(options, info.channels)
    places = [(one.info.name, start) for one in recordings for start, samples in one.stretches if len(samples) > 1]
    stretches = [samples for one in recordings for _, samples in one.stretches if len(samples) > 1]
    if not stretches:
        raise InputError("no usable samples")

    progress("Denoising, and finding the operations")
    study, geometry = study_line(stretches, info.rate_hz, options)
    timing = study.front.timing
    tick_s = timing.tick_samples / info.rate_hz
    progress("Learning how the sensors follow each other")
    origins = find_origins(study, geometry, info.rate_hz)
    folds = Folds(study, origins)
    progress("Measuring noise and errors on held-out time")
    ticks_between_alarms = DAY_S / options.false_alarms_per_day / tick_s
    front = fit_bars(study, folds, _assemble(study, origins, geometry), ticks_between_alarms)
    front = fit_operations(study, folds, front, ticks_between_alarms)

    progress("Fitting the cascade and its threshold")
    features: list[Floats] = []
    odd_events = []
    for piece, held_out in folds.replay(front):
        stops, rows = Evidence(held_out).feed(piece.ticks)
        stops, rows = stops[stops > piece.lead_in], rows[stops > piece.lead_in]
        features += [rows] * bool(len(rows))
        name, start = places[piece.stretch]
        odd = stops[rows.max(axis=1) > ODD]
        firsts = odd[np.diff(odd, prepend=-np.inf) > timing.spans().max()]
        odd_events += [(name, start / info.rate_hz + (piece.offset + stop) * tick_s) for stop in firsts.tolist()]
    novelty, calibration = fit_cascade(
        features,
        hop_s=timing.hop * tick_s,
        hops_a_beat=timing.beat // timing.hop,
        false_alarms_per_day=options.false_alarms_per_day,
    )
    model = Model(
        sensor="pressure",
        recipe="default",
        channels=info.channels,
        units=info.units,
        rate_hz=info.rate_hz,
        front=front,
        novelty=novelty,
        threshold=calibration.threshold,
    )
    fall = smallest_fall(study, model, front)
    said = [
        *summary.modes(model, front, study),
        *summary.odd_events(odd_events),
        *summary.geometry(front, geometry, options),
        *calibration.sentences(),
        summary.sensitivity(model, fall),
        *summary.limits(model, front),
    ]
    return replace(model, summary=tuple(said), figures={"smallest_change": fall})


def _assemble(study: Study, origins: Sequence[OriginFit], geometry: Geometry) -> PhysicsFront:
    learned = [Origin(sensor=one.sensor, relations=tuple(fit.relation for fit in one.fits)) for one in origins]
    still = tuple(blank_relation(study, channel) for channel in range(len(study.front.spread)))
    return replace(
        study.front,
        origins=tuple(learned or [Origin(sensor=None, relations=still)]),
        travel_s=geometry.travel_s,
        first_position_m=geometry.first_position_m,
        wave_speed_m_s=geometry.wave_speed_m_s,
    )
