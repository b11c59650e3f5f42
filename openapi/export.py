"""`python -m openapi.export` writes openapi.json from the code. With `--check` it only compares them."""

import argparse
import json
from pathlib import Path

from app.main import create_app
from app.settings import Settings

DOCUMENT = Path(__file__).with_name("openapi.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the file is not what would be written")
    check = parser.parse_args().check
    text = json.dumps(create_app(Settings()).openapi(), indent=2) + "\n"
    if not check:
        DOCUMENT.write_text(text)
    elif DOCUMENT.read_text() != text:
        raise SystemExit(f"{DOCUMENT} is out of date; run `make openapi` and commit it.")


if __name__ == "__main__":
    main()
