"""HTML from the package's templates. Whatever is filled in stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: object) -> str:
    pages = Environment(loader=PackageLoader("speechgrade"), autoescape=True, undefined=StrictUndefined)
    return pages.get_template(template).render(values)
