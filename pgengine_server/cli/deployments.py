"""Deployments and their decisions."""

import itertools
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgengine_server.cli.options import (
    AsJson,
    DatasetId,
    Detach,
    Limit,
    Name,
    PolicyId,
    Seed,
    parse_assignments,
    policy_id,
)
from pgengine_server.cli.submitting import submit
from pgengine_server.cli.terminal import Columns, connect, headed, note, print_json, print_table

if TYPE_CHECKING:
    from pgengine_client.deployments import Deployment

commands = typer.Typer()
group = typer.Typer(help="List deployments, or work with one, its trial or its log.", no_args_is_help=True)
commands.add_typer(group, name="deployments")
_Name = Annotated[str, typer.Argument(metavar="NAME", help="The deployment's name.")]
_Note = Annotated[str | None, typer.Option("--note", help="For the history.")]
_OtherSpaces = Annotated[bool, typer.Option("--allow-other-spaces", help="Even if today's queries would then fail.")]
_Space = Annotated[str | None, typer.Option(metavar="JSON", help="For a uniform policy, in place of POLICY.")]
_Log = Annotated[bool | None, typer.Option("--log/--no-log", help="Whether to log decisions.")]
_Logging = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        "-s",
        metavar="NAME=VALUE",
        help="Log, with this exploration, reward_wait_seconds, default_reward or episode_seconds.",
    ),
]
_Kept = Annotated[int | None, typer.Option(help="How many replaced policies stay pinned for rollbacks.")]
_Time = Annotated[str | None, typer.Option(metavar="TIME", help="Of an episode's start, such as 2030-01-31T00:00:00Z.")]


@commands.command()
def deploy(
    name: _Name,
    policy: Annotated[str | None, typer.Argument(callback=policy_id, help="A checkpoint's id, or a job's.")] = None,
    observation_space: _Space = None,
    action_space: _Space = None,
    log: _Log = None,
    logging: _Logging = None,
    keep_previous: _Kept = None,
    text: _Note = None,
) -> None:
    """Give a policy a name to serve under, and print its address."""
    from pgengine_server.cli.documents import parse

    given = {"observation_space": observation_space, "action_space": action_space}
    spaces: Any = {field: parse(space, field) for field, space in given.items() if space}
    with connect() as client:
        made = client.deploy(name, policy, note=text, **spaces, **_settings(log, logging, keep_previous))
        _tell(made)
        typer.echo(f"{client.url}/v1/policies/{made['name']}")


@commands.command()
def promote(name: _Name, policy: PolicyId, allow_other_spaces: _OtherSpaces = False, text: _Note = None) -> None:
    """Give all of a deployment's traffic to a policy."""
    with connect() as client:
        _tell(client.promote(name, policy, allow_other_spaces=allow_other_spaces, note=text))


@commands.command()
def rollback(name: _Name, allow_other_spaces: _OtherSpaces = False, text: _Note = None) -> None:
    """Undo a deployment's latest promotion."""
    with connect() as client:
        _tell(client.rollback(name, allow_other_spaces=allow_other_spaces, note=text))


# So that a reward such as -1 is not taken for an option.
@commands.command(context_settings={"ignore_unknown_options": True})
def reward(
    name: _Name,
    decision_id: Annotated[str, typer.Argument(metavar="DECISION", help="The decision_id that 'act' printed.")],
    value: float,
    key: Annotated[str, typer.Option(help="Rewards with different keys add up.")] = "",
) -> None:
    """Reward a logged decision, and print whether it counted or was late."""
    with connect() as client:
        typer.echo(client.reward(name, decision_id, value, key=key))


@commands.command()
def estimate(
    policy: PolicyId,
    dataset: DatasetId,
    per: Annotated[str | None, typer.Option(help="episode, the default, or decision.")] = None,
    deterministic: Annotated[bool, typer.Option("--greedy/--sample", help="How the policy would act.")] = False,
    seed: Seed = None,
    name: Name = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Estimate what a policy would have earned on logged decisions that it was not trained on."""
    given = {"kind": "estimate", "policy": policy, "dataset": dataset, "seed": seed, "name": name}
    submit(None, given | {"per": per, "deterministic": deterministic}, detach=detach, as_json=as_json)


@group.command("list")
def list_deployments(as_json: AsJson = False) -> None:
    """List deployments, newest first."""
    columns: Columns = {
        "NAME": "name",
        "POLICY": "policy_id",
        "TRIAL": _trial,
        "LOGS": lambda each: bool(each["logging"]),
    }
    with connect() as client:
        print_table(client.deployments(), columns, as_json)


@group.command()
def show(name: _Name) -> None:
    """Show a deployment, as JSON."""
    with connect() as client:
        print_json(client.deployment(name))


@group.command()
def history(name: _Name, as_json: AsJson = False) -> None:
    """List a deployment's changes, newest first."""
    columns = {"VERSION": "version", "TIME": "created_at", "CHANGE": "change", "POLICY": "policy_id"}
    with connect() as client:
        print_table(client.deployment_history(name), {**columns, "TRIAL": _trial, "NOTE": "note"}, as_json)


@group.command()
def configure(
    name: _Name, log: _Log = None, logging: _Logging = None, keep_previous: _Kept = None, text: _Note = None
) -> None:
    """Start, change or stop logging."""
    with connect() as client:
        _tell(client.configure_deployment(name, note=text, **_settings(log, logging, keep_previous)))


@group.command()
def trial(
    name: _Name,
    policy: PolicyId,
    share: Annotated[float, typer.Option(help="Of the traffic, between 0 and 1.")] = 0.1,
    text: _Note = None,
) -> None:
    """Give a share of the traffic to another policy."""
    with connect() as client:
        _tell(client.start_trial(name, policy, share, note=text))


@group.command()
def end_trial(name: _Name) -> None:
    """Give all the traffic back to the deployment's policy."""
    with connect() as client:
        _tell(client.end_trial(name))


@group.command()
def decisions(name: _Name, limit: Limit = 20) -> None:
    """Show the newest logged decisions, as JSON."""
    with connect() as client:
        print_json(list(itertools.islice(client.decisions(name), limit)))


@group.command()
def summary(
    name: _Name,
    last: Annotated[int | None, typer.Option(help="How many decisions; by default 100,000.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count the newest decisions and their rewards, by policy."""
    with connect() as client:
        found = client.log_summary(name, last=last)
    counts = headed("decisions", "settled", "rewarded", "late", "mean_reward")
    if as_json:
        print_json(found)
    else:
        print_table([*found["policies"], found | {"policy_id": "all"}], {"POLICY": "policy_id", **counts})


@group.command()
def dataset(
    name: _Name,
    since: _Time = None,
    until: _Time = None,
    late_rewards: Annotated[bool, typer.Option("--late-rewards", help="Count those too.")] = False,
) -> None:
    """Make a dataset of the settled decisions, and print its id."""
    with connect() as client:
        made = client.log_dataset(name, since=since, until=until, late_rewards=late_rewards)
    note(f"{made['rows']} decisions.")
    typer.echo(made["id"])


@group.command()
def trim(name: _Name, before: Annotated[str, typer.Option(metavar="TIME", help="As 2030-01-31T00:00:00Z.")]) -> None:
    """Delete the settled episodes that began before a time."""
    with connect() as client:
        client.delete_decisions(name, before=before)


@group.command()
def delete(
    name: _Name, discard_log: Annotated[bool, typer.Option("--discard-log", help="Needed if it has one.")] = False
) -> None:
    """Delete a deployment; its policies and datasets stay."""
    with connect() as client:
        client.delete_deployment(name, discard_log=discard_log)


def _settings(log: bool | None, logging: list[str] | None, keep_previous: int | None) -> Any:
    kept = {} if keep_previous is None else {"keep_previous": keep_previous}
    return (
        kept
        if log is None and not logging
        else kept | {"logging": None if log is False else parse_assignments(logging)}
    )


def _trial(shown: Any) -> str | None:
    return f"{shown['trial']['policy_id']} ({100 * shown['trial']['share']:g}%)" if shown["trial"] else None


def _tell(deployment: "Deployment") -> None:
    tried = f", with a trial of {_trial(deployment)}" if deployment["trial"] else ""
    note(f"Version {deployment['version']} serves {deployment['policy_id']}{tried}.")
    if logging := deployment["logging"]:
        waits = f"waits {logging['reward_wait_seconds']:g} s for rewards"
        note(f"It logs its decisions, explores in {100 * logging['exploration']:g}% of them, and {waits}.")
