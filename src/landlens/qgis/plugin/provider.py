"""Registration of the algorithms with the Processing framework."""

import json
from pathlib import Path

from qgis.core import QgsApplication, QgsProcessingProvider

from .algorithm import CommandAlgorithm


class LandlensProvider(QgsProcessingProvider):
    """The landlens group of the Processing toolbox."""

    def id(self) -> str:
        return "landlens"

    def name(self) -> str:
        return "landlens"

    def loadAlgorithms(self) -> None:
        configuration = json.loads(Path(__file__).with_name("commands.json").read_bytes())
        for name, command in configuration["commands"].items():
            self.addAlgorithm(CommandAlgorithm(name, command, configuration["executable"]))


class LandlensPlugin:
    """The life cycle that QGIS expects of a plugin."""

    def initProcessing(self) -> None:
        self.provider = LandlensProvider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)
