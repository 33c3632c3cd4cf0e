import click


@click.command()
def uplift() -> None:
    raise NotImplementedError
