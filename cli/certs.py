"""`intfedsv certs`: make, request, sign and revoke a federation's certificates."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import IntFedSVError

app = typer.Typer(help="Make, request, sign and revoke certificates.", no_args_is_help=True)

CERTS = Path("certs")
DEFAULT_HOSTS = ["localhost", "127.0.0.1"]

Federation = Annotated[
    Path, typer.Argument(metavar="[DIR]", help="The folder of the federation's certificates.")
]
Name = Annotated[str, typer.Argument(help="The client's name, as the roster spells it.")]


@app.command()
def init(
    directory: Federation = CERTS,
    client: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repeat for each.", show_default="client-1 … client-6"),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the clients from this config.")
    ] = None,
    no_clients: Annotated[
        bool, typer.Option("--no-clients", help="The clients will make their own keys.")
    ] = False,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A name or IP address by which clients reach the server. Repeat for each.",
            show_default=", ".join(DEFAULT_HOSTS),
        ),
    ] = None,
) -> None:
    """Make the authority's, the server's and the clients' folders. Run again to add or renew."""
    from ..common.config import load_config
    from ..transport.tls.certificates import client_directory, create_federation

    if sum(map(bool, (client, config, no_clients))) > 1:
        raise IntFedSVError("--client, --config and --no-clients exclude each other; give one")
    names = [] if no_clients else client or load_config(config).federation.names
    create_federation(directory, names, host or DEFAULT_HOSTS)
    for folder in (directory / "server", *(client_directory(directory, name) for name in names)):
        typer.echo(folder)
    typer.echo(f"Give each its own folder, and keep {directory / 'authority'} private.", err=True)


@app.command()
def request(
    name: Name,
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="This client's own folder.")
    ] = CERTS,
) -> None:
    """At a client: make a key that never leaves it, and a request for the operator to sign."""
    from ..transport.tls.certificates import create_request, read_request
    from ..transport.tls.credentials import fingerprint

    path = create_request(directory, name)
    typer.echo(path)
    typer.echo(
        f"Send this file to the operator, and put the two that come back in {directory}.\n"
        f"The key's fingerprint is {fingerprint(read_request(path).key)}",
        err=True,
    )


@app.command()
def sign(
    file: Annotated[Path, typer.Argument(metavar="REQUEST", help="The file that a client sent.")],
    directory: Federation = CERTS,
    name: Annotated[
        str | None, typer.Option(help="Sign without asking, if the request is for this name.")
    ] = None,
) -> None:
    """At the authority: certify the key and the name in a client's request."""
    from ..transport.tls.certificates import read_request, sign_request
    from ..transport.tls.credentials import fingerprint

    asked = read_request(file)
    typer.echo(f"{asked.name!r} asks to certify the key {fingerprint(asked.key)}", err=True)
    if name is None:
        typer.confirm("Let that key act as that client?", abort=True, err=True)
    elif name != asked.name:
        raise IntFedSVError(f"{file} is for {asked.name!r}, not {name!r}; ask for a new request")
    typer.echo(sign_request(directory, asked))
    typer.echo("Send the two files in this folder back. Neither is secret.", err=True)


@app.command()
def revoke(name: Name, directory: Federation = CERTS) -> None:
    """At the authority: shut out every key certified for a client so far."""
    from ..transport.tls.certificates import revoke_client
    from ..transport.tls.credentials import REVOKED

    revoke_client(directory, name)
    typer.echo(directory / "server" / REVOKED)
    typer.echo(
        f"Revoked {name!r}. If the server runs from a copy of that folder, copy this file there; "
        "it needs no restart.",
        err=True,
    )
