"""Running the command in this process."""

from typer.testing import CliRunner

from pgengine_server.cli import app


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def table(*arguments):
    """The words of each line. The spaces between them depend on what other tests have left on the server."""
    return [line.split() for line in run(*arguments).splitlines()]


def refusal(*arguments):
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.count("error: ") == 1
    return result.stderr.splitlines()[-1]
