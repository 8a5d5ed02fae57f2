"""What every command has in common."""

import json
import os
import pty
import re
import shlex
import subprocess

import pytest
from conftest import Cli


def listed_commands(*parent):
    text = subprocess.run(
        [Cli.executable, *parent, "--help"], capture_output=True, text=True
    ).stdout
    sections = text.partition("\nFlags:")[0].partition("\nArguments:")[0]
    names = re.findall(r"^  ([a-z]+)  ", sections, re.MULTILINE)
    return [line for name in names for line in [(*parent, name), *listed_commands(*parent, name)]]


COMMANDS = listed_commands()


def on_terminal(cli, *args, stream="stdout", **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    reader, writer = pty.openpty()
    with open(reader, "rb", buffering=0) as screen, open(writer, "wb") as terminal:
        subprocess.run([cli.executable, *args], **{stream: terminal}, env=environment | variables)
        return screen.read(1 << 16)


def test_the_help_lists_the_commands():
    assert {("predict",), ("doctor",), ("bench", "ops")} <= set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_help_has_the_common_flags_and_an_example_that_parses(cli, command):
    text = cli.run(*command, "--help").stdout
    assert cli.run("help", *command).stdout == text
    assert "--json" in text and "--store" in text
    assert max(map(len, text.splitlines())) <= 100
    example = re.search(r"flopcast ([^)|\n]*)", text.partition("\nExample:\n")[2])[1]
    words = shlex.split(example)
    assert tuple(words[: len(command)]) == command
    # The parser tells of the first word that it cannot place, so that must be this last one.
    ours = words[: words.index("--")] if "--" in words else words
    assert "unknown flag --no-such-flag" in cli.run(*ours, "--no-such-flag", code=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predct", 'unknown command "predct"; did you mean "predict"?'),
        ("predict gpt2 --bacth 3", 'unknown flag --bacth; did you mean "--batch"?'),
        ("bench list --jsn", 'did you mean "--json"? (see `flopcast bench list --help`)'),
        ("predict gpt2 --batch many", '--batch cannot be "many"'),
        ("predict gpt2 --batch", "--batch needs a value"),
        ("predict gpt2 --batch 1 --batch 2", "--batch was given more than once"),
        ("calibrate --minutes 500", "--minutes must be between 0.1 and 120, not 500"),
        ("completion ksh", 'SHELL must be one of bash, zsh, fish, not "ksh"'),
        ("runs all", '"all" was not expected'),
        ("plan gpt2", "--cluster is required"),
    ],
)
def test_bad_usage_names_its_cause(cli, line, message):
    result = cli.run(*line.split(), code=2)
    assert result.stdout == ""
    assert result.stderr.startswith("error: ") and message in result.stderr


def test_the_version_is_the_package_s(cli):
    import flopcast

    assert cli.run("--version").stdout == f"flopcast {flopcast.__version__}\n"


@pytest.mark.parametrize("line", ["--help", "gpus l4 t4", "predict gpt2 --gpu l4"])
def test_colour_is_for_terminals_that_want_it(cli, line):
    assert b"\x1b[" in on_terminal(cli, *line.split())
    assert b"\x1b[" not in on_terminal(cli, *line.split(), NO_COLOR="1")
    assert b"\x1b[" not in on_terminal(cli, *line.split(), TERM="dumb")
    assert "\x1b[" not in cli.run(*line.split(), env={"TERM": "xterm"}).stdout


def test_a_long_import_draws_a_bar_on_a_terminal_and_takes_it_away(cli):
    rows = (f"2025/01/01 00:{s // 60:02}:{s % 60:02}.000, 0, 50{' ' * 900}" for s in range(3000))
    log = cli.folder / "smi.csv"
    log.write_text("\n".join(["timestamp, index, utilization.gpu [%]", *rows]) + "\n")
    drawn = on_terminal(cli, "import", log, "--store", cli.folder, stream="stderr")
    assert b"-] 0/2, MiB read" in drawn and drawn.endswith(b"\r\x1b[K")
    assert "\x1b" not in cli.run("import", log).stderr


def test_a_long_trace_export_draws_a_bar(cli):
    kernel = {"ph": "X", "cat": "kernel", "name": "add", "pid": 0, "tid": 7, "dur": 5}
    events = [kernel | {"ts": 10 * i, "args": {"device": 0, "stream": 7}} for i in range(25_000)]
    (cli.folder / "trace.json").write_text(json.dumps({"traceEvents": events}))
    cli.run("import", "trace.json", "--store", cli.folder)
    export = ["report", "--store", cli.folder, "-o", cli.folder / "run.pftrace"]
    drawn = on_terminal(cli, *export, stream="stderr")
    assert b"-] 10000/25000, events written" in drawn and drawn.endswith(b"\r\x1b[K")
    assert "\x1b" not in cli.run(*export).stderr


def test_collect_draws_a_bar_and_names_what_it_leaves_out_above_it(cli):
    for repetition in ("0", "two\nlines"):
        (cli.folder / "host/app/configuration/time" / repetition).mkdir(parents=True)
    drawn = on_terminal(cli, "collect", cli.folder, stream="stderr")
    assert b"-] 0/2, folders read\x1b[K\r\x1b[KLeft out " in drawn
    assert b"time/two lines: " in drawn


def test_a_closed_pipe_ends_a_command_quietly(cli):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([cli.executable, "gpus"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == b""
