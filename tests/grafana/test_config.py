import re
from contextlib import suppress
from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_exporter.base.errors import InputError
from jobmem_grafana.config import Config, parse_config, template

NAMES = [setting.name for setting in fields(Config)]


def test_the_template_gives_the_defaults_as_it_is_and_uncommented():
    uncommented = re.sub(r"^#(?=\w)", "", template(), flags=re.MULTILINE)
    assert re.findall(r"^(\w+):", uncommented, re.MULTILINE) == NAMES
    assert parse_config(template(), "f") == parse_config(uncommented, "f") == Config()


@pytest.mark.parametrize("windows", ["[3h, 20m]", "20m,3h", "\r\n  - 20m\r\n  - '180m'"])
def test_values_as_people_write_them(windows):
    text = f'horizon: "1h30m" # x\r\nshm_above: 75 %\r\nfolder: /srv/j/\r\ntrend_windows: {windows}\r\n'
    expected = Config(horizon=5400, shm_above=0.75, folder="/srv/j", trend_windows=(1200, 10800))
    assert parse_config(text, "f") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nhorizn: 1h", "f, line 2: there is no setting 'horizn'. Did you mean horizon?"),
        ("horizon: 1h\nhorizon: 2h", "line 2: horizon is set twice"),
        ("horizon: 12", "horizon must be a duration"),
        ("horizon: 0s", "horizon must be a duration"),
        ("horizon:", "horizon must be a duration"),
        ("horizon: 9999w", "horizon must be a duration"),
        ("horizon: 3d", "beyond furthest_forecast"),
        ("forecast_above: 0.8", "must be a percentage"),
        ("forecast_above: 120%", "must be a percentage"),
        ("exporter_port: 70000", "must be a port"),
        ("prometheus_url: https://me:secret@host", "no password"),
        ("runbook_url: 'http://host/{{ .x }}'", "must be an http"),
        ("scrape_job: 'a\"} or b{'", "must be a name"),
        ("executable: /opt/my jobmem", "must be an absolute path"),
        ("shard: 2", "shards is only 1"),
        ("floor_window: 1m", "at least 2m"),
        ("interval: 5m", "at most 2m30s"),
        ("level_window: 5m", "at least as long as floor_window"),
        ("alerts:\n  horizon: 1h", "settings do not nest"),
        ("horizon=1h", "one `name: value` a line"),
        ("horizon: [", "f is not YAML"),
        ("[" * 5000, "f is not YAML"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_settings_are_explained(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_config(text, "f")


@given(st.text() | st.builds("{}: {}".format, st.sampled_from(NAMES), st.text("0159.%smhd, []&*a:/")))
def test_any_text_gives_settings_or_our_own_error(text):
    with suppress(InputError):
        assert isinstance(parse_config(text, "f"), Config)
