import logging

import pytest

import shiftgraph.cli.app  # noqa: F401 (registers the options)
from shiftgraph.cli.messages import TranslatingFormatter, translate_message
from shiftgraph.utils.formatting import format_list


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ('`domain="auto"`', "--domain auto"),
        ("`domain='north camp'`", "--domain 'north camp'"),
        ("`group='a`b'`", "--group 'a`b'"),
        ("`groups_per_site=True`", "--groups-per-site"),
        ("`image_size`", "--image-size"),
        ("`images=`", "--images"),
        ("`mix=FILE`", "--mix FILE"),
        ("`port=0`", "--port 0"),
        ("`keep_megabytes=`", "--keep-limit"),
        ("`thumbnails=False`", "--no-images"),
        ('`columns={"label": "HEADER"}`', "--column label=HEADER"),
        ('`columns={"group": None, "path": "a b"}`', "--column group= --column path='a b'"),
        ('`catch={"crack": 0.9}`', "--catch crack=0.9"),
        ('`methods=["erm", "irm"]`', "--method erm --method irm"),
        ("`data`", "DATA"),
        ('`model.forget(domain="a")`', "`shiftgraph forget --domain a`"),
        ("`with_policy(accuracy=0.9)`", "`shiftgraph policy --accuracy 0.9`"),
    ],
)
def test_translate_message_replaces_parameters_with_options(span, expected):
    message = "The site's name is 'x'. Pass {}, or ({}). It's {}."
    assert translate_message(message.format(*[span] * 3)) == message.format(*[expected] * 3)


@pytest.mark.parametrize(
    "message",
    [
        "Add a `group` column, or run `adapt`. It says `unknown`.",
        "Set `steps=3`, call `print(1)` or write `a b(`.",
        "There is no class '`data`', nor 'my `images=` class'.",
        "Cannot read photos/`data`/1.png, `data`.png or a`domain='x'`.",
        f"Classes: {format_list(['cat', '`data`', 'a `images=` b'])}.",
    ],
)
def test_translate_message_preserves_other_text(message):
    assert translate_message(message) == message


def test_formatter_translates_log_records():
    record = logging.makeLogRecord({"msg": "Pass `device=%r`.", "args": ("cpu",)})
    assert TranslatingFormatter().format(record) == "Pass --device cpu."
