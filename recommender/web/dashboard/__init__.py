"""Serve the pages for editors and operators. They are rendered here, and run no script."""

from flask import Blueprint

from recommender.web.dashboard import formats, guard, health, pages, rules, why

blueprint = Blueprint(
    "dashboard", __name__, template_folder="templates", static_folder="static", static_url_path="/dashboard/static"
)
for module in (guard, formats, pages, why, rules, health):
    module.add_to(blueprint)
