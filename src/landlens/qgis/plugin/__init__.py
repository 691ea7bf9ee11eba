"""The QGIS side of the plugin. It must run on Python 3.9, with the standard library and QGIS only.

provider : registration with the Processing framework
algorithm : one algorithm per command of commands.json
process : execution of a command, with progress and cancellation
"""

from typing import Any


def classFactory(iface: Any) -> Any:
    """Create the plugin. QGIS requires this name."""
    from .provider import LandlensPlugin

    return LandlensPlugin()
