"""A command under `firstfault run` behaves as it does bare. No torch is needed for that."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from live.harness import FIRSTFAULT, eventually, firstfault


def python(program):
    return [sys.executable, "-c", program]


@pytest.mark.parametrize("code", [0, 3, 124, 255])
def test_the_exit_code_is_the_commands(run, code):
    job = run(["sh", "-c", f"exit {code}"])
    assert job.wait() == code
    assert job.diagnosis["status"] == ("crashed" if code else "completed")
    assert job.log.count("\n") <= 1


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, signal.SIGINT, signal.SIGSEGV, signal.SIGPIPE, 40]
)
def test_death_by_a_signal_is_passed_on_as_such(run, number):
    job = run(
        ["sh", "-c", f"ulimit -c 0; kill -{int(number)} $$"],
        # A shell ignores SIGINT for what it starts in the background, such as these tests.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert job.wait() == -number


def test_input_output_arguments_and_descriptors_are_untouched(run):
    inner, outer = os.pipe()
    program = f"import os, sys; print(input(), sys.argv[1:]); os.write({outer}, b'extra')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [outer]}
    job = run([*python(program), "--dir", "a b", "--", "-h"], **pipes)
    assert job.process.communicate(b"typed\n")[0] == b"typed ['--dir', 'a b', '--', '-h']\n"
    assert os.read(inner, 10) == b"extra"
    os.close(inner)
    os.close(outer)


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), ("/dev/null", 126)])
def test_a_command_that_cannot_run_gets_the_shells_code_and_one_line(run, program, code):
    job = run([program])
    assert job.wait() == code
    assert job.log.startswith(f"firstfault: cannot run {program}: ")
    assert job.log.count("\n") == 1


@pytest.mark.parametrize(
    "arguments", [[], ["--stall-after", "0", "true"], ["--stall-after", "nan", "true"]]
)
def test_bad_options_are_refused_in_one_line(arguments, tmp_path):
    done = firstfault("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert list(tmp_path.iterdir()) == []


ODD = os.fsdecode(b"caf\xe9 \xff")


def ignore_and_block():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD, signal.SIGRTMIN + 1):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTERM, signal.SIGCHLD})


def limit():
    os.umask(0o027)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))


def in_shell(script):
    return {"wrapper": ["sh", "-c", script, "sh"]}


STATUS = ["grep", "-E", "^(Sig(Blk|Ign)|Umask|Max)", "/proc/self/status", "/proc/self/limits"]
STARTS = {
    "signals by default": (STATUS, {}),
    "signals ignored and blocked": (STATUS, {"preexec_fn": ignore_and_block}),
    "SIGPIPE ignored by the shell": (STATUS, in_shell('trap "" PIPE XFSZ; "$@"; exit')),
    "umask and limits": (STATUS, {"preexec_fn": limit}),
    "closed and extra descriptors": (["ls", "/proc/self/fd"], in_shell('"$@" <&- 2>&- 7>&1')),
    "closed output": (["sh", "-c", "echo lost || exit 4"], in_shell('"$@" >&-')),
    "no #!, found on PATH": (["script", "a b"], in_shell('PATH=$PWD:$PATH "$@"')),
    "bytes that are no text": (["printf", "%s|", ODD, ""], {"env": {"LC_ALL": "C.UTF-8"}}),
    "the C locale": (["env"], {"env": {ODD: ODD, "a.b": "=\n", "FIRSTFAULT_RECORD": "0"}}),
    "a removed directory": (["echo", "ran"], in_shell('mkdir d; cd d; rmdir ../d; "$@"')),
    "no room for a thread": (
        ["echo", "ran"],
        in_shell('ulimit -s 9000000; ulimit -v 8000000; "$@"'),
    ),
}


@pytest.mark.parametrize("start", STARTS)
def test_the_command_starts_as_it_does_under_env(start, tmp_path):
    command, options = STARTS[start]
    options = dict(options)
    wrapper = options.pop("wrapper", [])
    (tmp_path / "script").write_text('echo "$1"; exit 3')
    (tmp_path / "script").chmod(0o700)

    def outcome(*starter):
        words = [*wrapper, *starter, *command]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, timeout=120, **options)
        return done.returncode, done.stdout

    assert outcome(*FIRSTFAULT, "run", "--") == outcome("env") != (0, b"")


def test_a_closed_standard_error_does_not_change_the_exit_code(run):
    job = run(["sh", "-c", "sleep 0.3; exit 5"], stderr=subprocess.PIPE)
    job.process.stderr.close()
    assert job.wait() == 5
    eventually(lambda: job.processes() == [], "our helpers to go")


def test_the_default_folder_is_private_and_follows_from_the_slurm_step(tmp_path):
    environment = {**os.environ, "SLURM_JOB_ID": "77", "SLURM_STEP_ID": "2"}
    assert firstfault("run", "--", "true", cwd=tmp_path, env=environment).returncode == 0
    folder = tmp_path / "firstfault-runs" / "slurm-77.2"
    assert (folder / "diagnosis.json").exists()
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])
