"""`contracts`."""

from typing import Annotated

import typer

from tilewright.cli import options
from tilewright.cli.output import progress, show, show_json, show_rows

contracts = typer.Typer(help="List, show, test and make contracts.", no_args_is_help=True)


@contracts.command("list")
def list_contracts(
    primitives: Annotated[
        bool, typer.Option("--primitives", help="TileLang's constructs, in place of operators.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """List the operators that have a contract."""
    from tilewright.contracts.listing import PRIMITIVES, listing

    show_rows(listing(PRIMITIVES if primitives else None), as_json)


@contracts.command("show")
def show_contract(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="An operator, a contract's .py file, or a primitive such as T.gemm.")
    ],
    as_json: options.AsJson = False,
) -> None:
    """Print a contract."""
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.page import page, primitive_page
    from tilewright.contracts.primitives import is_primitive_name, load_primitive

    if is_primitive_name(name):
        primitive = load_primitive(name)
        show_json(primitive) if as_json else show(primitive_page(primitive))
    else:
        contract = load_contract(name)
        show_json(contract.model_dump(mode="json") | {"hash": contract.hash}) if as_json else show(page(contract))


@contracts.command("schema")
def show_schema() -> None:
    """Print the JSON Schema of `contracts show --json`."""
    from tilewright.contracts.reference_docs import schema

    show_json(schema())


@contracts.command("check")
def check_contract(
    name: Annotated[str, typer.Argument(metavar="NAME", help="An operator, or a contract's .py file.")],
    as_json: options.AsJson = False,
) -> None:
    """Test a contract. It must pass its reference in float32, and refuse zeros, copies and its classic mistakes."""
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.selftest import self_test

    with progress("testing the contract"):
        checks = self_test(load_contract(name))
    if as_json:
        show_json(checks)
    else:
        show("\n".join(f"{'ok' if each.passed else 'FAILED':6} {each.name}  {each.detail}".rstrip() for each in checks))
    raise typer.Exit(0 if all(each.passed for each in checks) else 1)
