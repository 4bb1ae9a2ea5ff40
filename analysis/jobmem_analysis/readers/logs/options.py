"""What the user says about a table that does not explain itself."""

from dataclasses import dataclass

from jobmem_analysis.readers.logs.units import BYTES, SECONDS
from jobmem_exporter.base.errors import InputError


@dataclass(frozen=True)
class Options:
    column: str | None = None
    time_column: str | None = None
    unit: str | None = None
    time_unit: str | None = None
    date_order: str | None = None
    interval: str | None = None
    in_python: bool = False

    def __post_init__(self) -> None:
        for name, known, examples in (
            ("unit", BYTES, "B, KiB, MiB, GiB, TiB, kB, MB, GB or TB"),
            ("time_unit", SECONDS, "ns, us, ms, s, min, h or d"),
            ("date_order", ("dmy", "mdy"), "dmy or mdy"),
        ):
            value = getattr(self, name)
            if value is not None and str(value).lower() not in known:
                raise InputError(f"{self.spell(name, value)} is not known. Use {examples}.")

    def spell(self, name: str, value: str) -> str:
        """An option as this user would type it."""
        if self.in_python:
            return f"{name}={value!r}"
        return f"--{name.replace('_', '-')} {value if value.isidentifier() else repr(value)}"

    def refuse_all(self, source: str) -> None:
        for name, value in vars(self).items():
            if isinstance(value, str):
                raise InputError(
                    f"{self.spell(name, value)} is for tables, and this is {source}. Leave it out."
                )
