"""The HTML report of a run. ``page.render_report`` fills ``templates/`` from the other modules."""
