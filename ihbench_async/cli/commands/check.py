"""`ihbench check`"""

import typer

from ihbench_async.cli.options import Config, Exit, ModelFlags


def check(*, config: Config = None, models: ModelFlags) -> None:
    """Make one tiny real request, and show what came back.

    The request asks for a code word that only an earlier spoken turn holds, which reveals a server
    that drops history audio without saying so.
    """
    import anyio

    from ihbench_async.diagnostics.check import CODE_WORD, check_model

    checked = anyio.run(check_model, models.load(config))
    reply = checked.reply
    typer.echo(f"reply:   {reply.text!r}")
    typer.echo(f"ending:  {reply.ending}")
    first_token = (
        "" if reply.first_token_s is None else f", first token {reply.first_token_s:.2f} s"
    )
    typer.echo(f"time:    {checked.took_s:.2f} s{first_token}")
    if usage := reply.usage:
        audio = f"{usage.input_audio_tokens} of them audio"
        typer.echo(f"tokens:  {usage.input_tokens} in ({audio}), {usage.output_tokens} out")
    if checked.history_heard is None:
        typer.echo("history: SIMULATED, and the simulator understands no speech; its audio arrived")
    elif checked.history_heard:
        typer.echo("history: heard; the model knew the code word")
    else:
        typer.echo(
            f"history: NOT CONFIRMED. An earlier turn gave the code word {CODE_WORD!r}, and the "
            "reply shows no sign of it. If that happens again, the server is dropping earlier "
            "turns, and scores from it would be wrong."
        )
        raise typer.Exit(Exit.INCOMPLETE)
