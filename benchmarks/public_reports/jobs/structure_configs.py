"""Validates each configuration with a converter of its own."""

import attrs
import cattrs
from pacing import steps

Config = attrs.make_class("Config", {f"option_{number}": attrs.field(type=int) for number in range(60)})
for step in steps(0.03):
    given = {field.name: step for field in attrs.fields(Config)}
    cattrs.Converter().structure(given, Config)  # LEAK
