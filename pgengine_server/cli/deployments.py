"""Deployments and their decisions."""

import itertools
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgengine_server.cli.options import DatasetId, Detach, Name, PolicyId, Seed, parse_assignments, policy_id
from pgengine_server.cli.submitting import submit
from pgengine_server.cli.terminal import AsJson, connect, note, print_json, print_table

if TYPE_CHECKING:
    from pgengine_client.deployments import Deployment

commands = typer.Typer()
_group = typer.Typer()
commands.add_typer(_group, name="deployments")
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


@_group.callback(invoke_without_command=True)
def deployments(context: typer.Context, as_json: AsJson = False) -> None:
    """List deployments, newest first; or work with one, its trial or its log."""
    if context.invoked_subcommand:
        return
    with connect() as client:
        found = list(client.deployments())
    if as_json:
        print_json(found)
    else:
        rows = ((each["name"], each["policy_id"], _trial(each), "yes" if each["logging"] else "no") for each in found)
        print_table(("NAME", "POLICY", "TRIAL", "LOGS"), rows)


@_group.command()
def show(name: _Name) -> None:
    """Show a deployment, as JSON."""
    with connect() as client:
        print_json(client.deployment(name))


@_group.command()
def history(name: _Name) -> None:
    """List a deployment's changes, newest first."""
    with connect() as client:
        rows = [
            (each["version"], each["created_at"], each["change"], each["policy_id"], _trial(each), each["note"])
            for each in client.deployment_history(name)
        ]
    print_table(("VERSION", "TIME", "CHANGE", "POLICY", "TRIAL", "NOTE"), rows)


@_group.command()
def configure(
    name: _Name, log: _Log = None, logging: _Logging = None, keep_previous: _Kept = None, text: _Note = None
) -> None:
    """Start, change or stop logging."""
    with connect() as client:
        _tell(client.configure_deployment(name, note=text, **_settings(log, logging, keep_previous)))


@_group.command()
def trial(
    name: _Name,
    policy: PolicyId,
    share: Annotated[float, typer.Option(help="Of the traffic, between 0 and 1.")] = 0.1,
    text: _Note = None,
) -> None:
    """Give a share of the traffic to another policy."""
    with connect() as client:
        _tell(client.start_trial(name, policy, share, note=text))


@_group.command()
def end_trial(name: _Name) -> None:
    """Give all the traffic back to the deployment's policy."""
    with connect() as client:
        _tell(client.end_trial(name))


@_group.command()
def decisions(name: _Name, limit: Annotated[int, typer.Option(min=1, help="How many.")] = 20) -> None:
    """Show the newest logged decisions, as JSON."""
    with connect() as client:
        print_json(list(itertools.islice(client.decisions(name), limit)))


@_group.command()
def summary(
    name: _Name, last: Annotated[int | None, typer.Option(help="How many decisions; by default 100,000.")] = None
) -> None:
    """Count the newest decisions and their rewards, by policy."""
    with connect() as client:
        found = client.log_summary(name, last=last)
    columns = ("policy_id", "decisions", "settled", "rewarded", "late", "mean_reward")
    rows = ([each[column] for column in columns] for each in (*found["policies"], found | {"policy_id": "all"}))
    print_table(("POLICY", "DECISIONS", "SETTLED", "REWARDED", "LATE", "MEAN REWARD"), rows)


@_group.command()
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


@_group.command()
def trim(name: _Name, before: Annotated[str, typer.Option(metavar="TIME", help="As 2030-01-31T00:00:00Z.")]) -> None:
    """Delete the settled episodes that began before a time."""
    with connect() as client:
        client.delete_decisions(name, before=before)


@_group.command()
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
