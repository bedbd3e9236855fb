"""The options of every command that reads label files."""

from sed.cli.options import Parser
from sed.formats.labels.options import ROLES


def add_label_options(parser: Parser) -> None:
    parser.add_argument(
        "--columns",
        nargs="+",
        action="extend",
        default=[],
        metavar="ROLE=NAME",
        help=f"name a table's columns, as in onset=tmin label=text; the roles: {', '.join(ROLES)}",
    )
    parser.add_argument(
        "--encoding", metavar="NAME", help="of label files that are not Unicode, such as cp1252"
    )
