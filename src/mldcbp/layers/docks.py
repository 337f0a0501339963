"""Opening the plugin's docks, so that napari's menu finds them again."""

from typing import Any

import npe2

_PLUGIN = "napari-mldcbp"


def open_dock(viewer: Any, name: str) -> Any:
    """Open a dock, or bring it to the front if it is open."""
    manifest = npe2.PluginManager.instance().get_manifest(_PLUGIN)
    # napari's menu gives a dock the first of these titles, and `add_plugin_dock_widget` the second.
    titles = [f"{name} ({plugin})" for plugin in (manifest.display_name, _PLUGIN)]
    docks = viewer.window.dock_widgets
    dock = next((docks[title] for title in titles if title in docks), None)
    if dock is None:
        (offer,) = (w for w in manifest.contributions.widgets or () if w.display_name == name)
        dock = offer.get_callable()(viewer)
        viewer.window.add_dock_widget(dock, name=titles[0])
    dock.parent().show()
    dock.parent().raise_()
    return dock
