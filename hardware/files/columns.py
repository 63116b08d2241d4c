"""What a column is for, going by its name."""

import re
from collections.abc import Sequence

from pipehark.hardware.units import name_key, quantity, standard_unit

_TIME = re.compile(
    r"t|ts|x_value|utc|(?:\w+_)?(?:time|timestamp|datetime|date|epoch|elapsed|zeit|zeitstempel|temps|tiempo|tempo|tijd"
    r"|时间)(?:_\w+)?|(?:unix|up|run|local|rel)time|tmstamp"
)
_NOT_THE_TIME = re.compile(r"(?:^|_)(?:delta|step|diff|interval|zone|offset|response|constant|since_last)(?:_|$)")
_BOOKKEEPING = re.compile(
    r"(?:\w+_)?(?:index|idx|id|record|row|scan|seq|sequence|counter|labels?|class|target|status|state|flag|quality"
    r"|alarm|anomaly|fault|event|leak|units?|notes?|comments?)|#|i|n|no\.?|nr\.?|num|number|samples?(?:_(?:no\.?|nr|number|#))?|unnamed:_\d+"
    r"|year|month|day|hour|minute|second|millitm|label_\w+"
)
_PRESSURE = re.compile(
    r"pressure|druck|pression|presi[oó]n|压力|(?:^|[_.])(?:p|pr|pre|pres|press|pt|pit)_?\d*[ab]?(?:$|[_.])"
)
_NOT_A_SENSOR = re.compile(r"(?:^|_)(?:set_?point|sp|limit|ambient|atm|atmospheric|baro|barometric|temp\w*)(?:_|$)")


def _words(name: str) -> str:
    """`ElapsedTime` and `t/ms` as `elapsed_time` and `t_ms`."""
    return name_key(re.sub(r"(?<=[a-z]{2})(?=[A-Z])|/", "_", name))


def time_unit(name: str, unit: str | None) -> str | None:
    """The unit of a time column: stated, or the end of a name such as `time_ms`."""
    candidates = (unit, _words(name).rpartition("_")[2])
    return next((standard_unit(each) for each in candidates if quantity(each) == "time"), None)


def names_time(name: str) -> bool:
    key = _words(name)
    stem, _, last = key.rpartition("_")
    if quantity(last) == "time" and (stem in ("t", "ts") or (not stem and last not in ("d", "h", "min"))):
        return key not in ("day", "hour", "minute", "second", "us")
    return bool(_TIME.fullmatch(key)) and not _NOT_THE_TIME.search(key)


def is_bookkeeping(name: str, unit: str | None) -> bool:
    """Time, an index or a label: never a sensor."""
    if quantity(unit) == "pressure":
        return False
    return not name or names_time(name) or bool(_BOOKKEEPING.fullmatch(_words(name)))


def pressure_columns(columns: Sequence[int], names: Sequence[str], units: Sequence[str | None]) -> list[int]:
    """The columns that read line pressure, by unit or by name."""

    def reads_pressure(name: str, unit: str | None) -> bool:
        key = name_key(name)
        # A transmitter's raw signal is in mA or V; `P [kW]` is no pressure.
        named = (_PRESSURE.search(key) or _PRESSURE.search(_words(name))) and (
            unit is None or quantity(unit) in ("current", "voltage") or "press" in key
        )
        return bool(named or quantity(unit) == "pressure") and not _NOT_A_SENSOR.search(key)

    return [column for column in columns if reads_pressure(names[column], units[column])]
