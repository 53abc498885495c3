import re

import click

from godiff_edge.errors import UserError, suggestion


@click.command("recipes")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the shipped recipes, targets and suites, or print one to edit."""
    from godiff_edge.settings import FOLDER_OF_KIND, shipped

    kinds = {kind: shipped(kind) for kind in FOLDER_OF_KIND}
    texts = {each: path.read_text("utf-8") for paths in kinds.values() for each, path in paths.items()}
    if name is not None:
        if name not in texts:
            raise UserError(f"Nothing named '{name}' ships. {suggestion(name, texts)}")
        click.echo(texts[name], nl=False)
        return
    width = max(map(len, texts))
    for kind, paths in kinds.items():
        click.echo(f"{kind.capitalize()}s")
        for each in paths:
            first_sentence = re.split(r"(?<=\.)\s", texts[each].replace("\n# ", " "))[0].removeprefix("# ")
            click.echo(f"  {each:{width}}  {first_sentence}")
        click.echo()
    click.echo("Next: godiff-edge recipes edge-robust > mine.yaml")
