"""`zoo list`, `zoo show` and `zoo copy`."""

from argparse import Namespace

from learningmachine import model_zoo
from learningmachine.config.document import read_document
from learningmachine.files import write_text
from learningmachine.storage.outputs import check_new_files


def list_all(options: Namespace) -> None:
    """Print each template's name, kind and first line."""
    for path in model_zoo.templates():
        about = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{path.stem:25}{path.parent.name:12}{about}")


def show(options: Namespace) -> None:
    """Print a template."""
    print(model_zoo.find(options.name).read_text(encoding="utf-8"), end="")


def copy(options: Namespace) -> None:
    """Write a template beside its sample data, replacing nothing."""
    template = model_zoo.find(options.name)
    given = read_document(template).value["data"]["train"]
    sample = template.parent / given
    contents = {
        options.out / template.name: template.read_text(encoding="utf-8").replace(
            given, sample.name
        ),
        options.out / sample.name: sample.read_text(encoding="utf-8"),
    }
    check_new_files({path: text.encode() for path, text in contents.items()})
    for path, text in contents.items():
        write_text(path, text)
    print(f"learningmachine train --conf {options.out / template.name}")
