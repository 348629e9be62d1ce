"""Messages name the option of the interface in use."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hetreg.errors import option, wording_for_command_line


@pytest.mark.parametrize(
    ("given", "flag", "in_python", "in_command"),
    [
        (("missing", "drop"), None, "missing='drop'", "--missing drop"),
        (("sheet",), None, "sheet=", "--sheet"),
        (("transpose", True), None, "transpose=True", "--transpose"),
        (("figures", False), None, "figures=False", "--no-figures"),
        (("missing_values", [-9999, "?"]), None, "missing_values=[-9999, '?']", "--missing-values -9999 ?"),
        (("on",), "--id", "on=", "--id"),
    ],
)
def test_an_option_is_spelled_as_the_user_would_type_it(given, flag, in_python, in_command):
    with wording_for_command_line(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(option, *given, flag=flag).result() == in_command
    assert option(*given, flag=flag) == in_python
