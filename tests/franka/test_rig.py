"""Validation, defaults and migration of the rig file."""

import re
from dataclasses import asdict, replace

import numpy as np
import pytest
from franka_fakes import RIG, RIG_FILE
from paths import ROOT

from lpslib.errors import LpsError
from lpslib.franka.rig import Control, read_rig


def parse_rig(tmp_path, text):
    (tmp_path / "rig.toml").write_text(text)
    return read_rig(tmp_path / "rig.toml")


def test_the_example_rig_has_no_address_and_states_every_default(tmp_path):
    text = (ROOT / "docs" / "franka_rig.toml").read_text()
    with pytest.raises(LpsError, match=r"missing key robot\.address"):
        parse_rig(tmp_path, text)
    text = re.sub(r"# (\[workspace\]|\w+ = )", r"\1", text).replace('""', '"127.0.0.1"', 1)
    text = text.replace('""', '"side.none"', 1).replace('""', '"wrist.none"', 1)
    for position in (RIG.workspace.low, RIG.workspace.high, RIG.workspace.home):
        text = text.replace("[x, y, z]", str(list(position)), 1)
    defaults = replace(RIG, control=Control(), cameras=replace(RIG.cameras, image_size=128))
    example_tables = asdict(parse_rig(tmp_path, text))
    for table_name, table in asdict(defaults).items():
        for key, value in table.items():
            assert np.array_equal(example_tables[table_name][key], value)
            assert f"\n{key} = " in text


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("address", "adress", "robot.adress; did you mean address"),
        ("[control]", "[control]\nxyz = 1", "unknown key control.xyz"),
        ("[control]", "[xyz]\n[control]", "unknown key xyz"),
        ("[robot]", "[robot]\nrealtime = 1", "robot.realtime"),
        ("[robot]", "[robot]\ngrip_force = true", "robot.grip_force"),
        ("[robot]", "[robot]\ncollision_torque = true", "robot.collision_torque"),
        ('"side.none"', "true", "cameras.side"),
        ('"side.none"', "1000", "cameras.side"),
        ("= 32", "= 32.0", "cameras.image_size"),
        ("wrist =", "wirst =", "cameras.wirst"),
        ("[workspace]", "[worksapce]", "worksapce; did you mean workspace"),
        ('"127.0.0.1"', '" "', "robot.address"),
        ('"wrist.none"', '"side.none"', "same device"),
        ("low = [0.4, -0.1, 0.02]", "", "missing key workspace.low"),
        ("0.02]", "nan]", "workspace.low"),
        ("[0.6, 0.1, 0.3]", "[600, 100, 300]", "workspace.high"),
        ("[0.6, 0.1, 0.3]", "[0.6, 0.1]", "workspace.high"),
        ("[0.6, 0.1, 0.3]", "[0.6, -0.2, 0.3]", "workspace.low must be below"),
        ("0.15]", "0.5]", "workspace.home"),
        ("[control]", "[limits]\nspeed = 3.1\n[control]", "limits.speed"),
        ("[control]", "[limits]\nturn_speed = 2.6\n[control]", "limits.turn_speed"),
        ("[control]", "[control]\nrate = 100", "control.rate"),
        ("[control]", "[control]\nstep_scale = 0.05", "step_scale=0.05 requires limits.step"),
        ("[control]", "[timeouts]\ncommand = 0.1\n[control]\nrate = 10", "timeouts.command"),
        ("[robot]", "format = 3\n[robot]", "format is 3"),
        (
            "[robot]",
            "format = 2\n[robot]\ngrip_force = 20.0",
            "robot.grip_force: Input should be greater than or equal to 30, not 20.0",
        ),
        ("[robot]", "format = 2\n[robot]\ncollision_torque = 20.0", "array of 7 numbers"),
        ("[robot]", "[robot]\ncollision_torque = [20, 20, 20, 20, 8, 8, 12]", "collision_torque"),
        ("[robot]", "[robot]\ncollision_torque = [20, 20, 20, 20, 8, 8]", "collision_torque"),
        ("[robot]", "[robot]\ncollision_torque = 88", "collision_torque"),
        ("[robot]", "[robot]\ngrip_force = 0", "grip_force"),
        ("[robot]", "limits = 3\n[robot]", "limits: Input should be a dictionary"),
        ("[robot]", "[robot", "line 2"),
    ],
)
def test_an_invalid_file_raises_one_line_with_the_path_and_key(
    tmp_path, old_text, new_text, expected_message
):
    with pytest.raises(LpsError, match=re.escape(expected_message)) as raised:
        parse_rig(tmp_path, RIG_FILE.replace(old_text, new_text))
    assert str(raised.value).startswith(f"{tmp_path / 'rig.toml'}: ")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -1.0, 0, 1e6, "1", True, np.True_])
def test_replace_validates_every_numeric_field(invalid_value):
    for table_name, table in vars(RIG).items():
        for key in (key for key, value in vars(table).items() if type(value) in (int, float)):
            with pytest.raises(LpsError, match=rf"{table_name}\.{key}: "):
                replace(table, **{key: invalid_value})


@pytest.mark.parametrize("home", [{0.5, 0.0, 0.15}, (0.5, False, 0.15), (0.5, "0", 0.15)])
def test_a_position_must_be_an_ordered_array_of_numbers(home):
    with pytest.raises(LpsError, match=r"workspace\.home.*: must be an"):
        replace(RIG.workspace, home=home)


@pytest.mark.parametrize("limit_key", ["step", "speed", "turn_step", "turn_speed"])
def test_replace_rejects_a_limit_below_the_action_scale(limit_key):
    limits = replace(RIG.limits, **{limit_key: getattr(RIG.limits, limit_key) / 2})
    with pytest.raises(LpsError, match=rf"requires limits\.{limit_key} of at least"):
        replace(RIG, limits=limits)


@pytest.mark.parametrize("header", ["", "format = 1\n"])
@pytest.mark.parametrize(
    ("torque", "force", "expected_torques", "expected_force"),
    [
        (20.0, 20.0, [20, 20, 20, 20, 8, 8, 8], 30),  # the defaults of format 1
        (5, 50, [5] * 7, 50),
        (87, 1, [87, 87, 87, 87, 8, 8, 8], 30),
    ],
)
def test_format_1_is_migrated(tmp_path, header, torque, force, expected_torques, expected_force):
    table = f"{header}[robot]\ncollision_torque = {torque}\ngrip_force = {force}"
    migrated = parse_rig(tmp_path, RIG_FILE.replace("[robot]", table))
    assert migrated.to_toml().startswith("format = 2")
    for rig in (migrated, parse_rig(tmp_path, migrated.to_toml())):
        assert list(rig.robot.collision_torque) == expected_torques
        assert rig.robot.grip_force == expected_force
